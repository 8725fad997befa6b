http = declare_dependency(
  link_with: static_library('http',
    'client_connection.cpp',
    'connection.cpp',
    'reader.cpp',
    'server.cpp',
    'server_connection.cpp',
    'stream.cpp',
    'url.cpp',
    dependencies: base),
  dependencies: base)
