proxy_libraries = [
  rules,
  cpp.find_library('ldns', static: link_statically),
  dependency('libssl', static: link_statically),
  base64,
  confine,
  http,
]

proxy_core = declare_dependency(
  link_with: static_library('proxy_core',
    'certificates.cpp',
    'confinement.cpp',
    'credentials.cpp',
    'dns.cpp',
    'http_exchange.cpp',
    'journal.cpp',
    'network.cpp',
    'packets.cpp',
    'policy.cpp',
    'relay.cpp',
    'request_check.cpp',
    'routes.cpp',
    'scrubber.cpp',
    'secrets.cpp',
    'stream.cpp',
    'tls.cpp',
    'websocket.cpp',
    dependencies: proxy_libraries),
  dependencies: proxy_libraries)

# Only glibc is shared, because getaddrinfo() loads the host's name services.
runtime += executable('mayfly-proxy',
  'connection.cpp',
  'dialer.cpp',
  'main.cpp',
  'server.cpp',
  'waiting.cpp',
  dependencies: proxy_core,
  # GCC takes Asio's allocator for coroutines to be mismatched, once it has inlined one half of it.
  cpp_args: cpp.get_supported_arguments('-Wno-mismatched-new-delete'),
  link_args: link_statically ? ['-static-libstdc++', '-static-libgcc'] : [],
  install: true)
