configure_file(output: 'version.h', configuration: {'MAYFLY_VERSION': '"' + meson.project_version() + '"'})

base_headers = declare_dependency(
  include_directories: include_directories('../..'),
  dependencies: [
    dependency('nlohmann_json'),
    dependency('fmt').partial_dependency(compile_args: false),
    threads,
  ])

base = declare_dependency(
  link_with: static_library('base',
    'duplex.cpp',
    'event_loop.cpp',
    'extents.cpp',
    'failpoint.cpp',
    'fd.cpp',
    'files.cpp',
    'fmt_instances.cpp',
    'glob.cpp',
    'json.cpp',
    'locations.cpp',
    'process.cpp',
    'random.cpp',
    'result.cpp',
    'signals.cpp',
    'sparse.cpp',
    'terminal.cpp',
    'text.cpp',
    'tree_watch.cpp',
    'units.cpp',
    'unix_socket.cpp',
    'user_namespaces.cpp',
    'users.cpp',
    dependencies: base_headers),
  dependencies: base_headers)

# Apart from the rest, so that the VMM links no OpenSSL.
libcrypto = dependency('libcrypto', static: link_statically)
xxhash = dependency('libxxhash', static: link_statically)
sha256 = declare_dependency(
  link_with: static_library('sha256', 'sha256.cpp', dependencies: [base, libcrypto, xxhash]),
  dependencies: [base, libcrypto, xxhash])
base64 = declare_dependency(
  link_with: static_library('base64', 'base64.cpp', dependencies: [base, libcrypto]),
  dependencies: [base, libcrypto])
