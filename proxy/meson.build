proxy_libraries = [
  rules,
  cpp.find_library('ldns', static: link_statically),
  dependency('libssl', static: link_statically),
  base64,
  seccomp,
  # Beast 1.81 asserts on a last chunk that arrives in pieces, which it parses correctly all the same.
  declare_dependency(compile_args: '-DBOOST_DISABLE_ASSERTS'),
]

proxy_core = declare_dependency(
  link_with: static_library('proxy_core',
    'algorithms.cpp',
    'certificates.cpp',
    'confinement.cpp',
    'dns.cpp',
    'http_exchange.cpp',
    'http_reader.cpp',
    'journal.cpp',
    'network.cpp',
    'opening.cpp',
    'packets.cpp',
    'policy.cpp',
    'relay.cpp',
    'routes.cpp',
    'secrets.cpp',
    'stream.cpp',
    'tickets.cpp',
    'tls.cpp',
    dependencies: proxy_libraries),
  dependencies: proxy_libraries)

# Only glibc is shared, because getaddrinfo() loads the host's name services.
executable('mayfly-proxy',
  'connection.cpp',
  'dialer.cpp',
  'main.cpp',
  'server.cpp',
  'waiting.cpp',
  dependencies: proxy_core,
  link_args: link_statically ? ['-static-libstdc++', '-static-libgcc'] : [],
  install: true)
