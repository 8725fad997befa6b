jailer_dependencies = [base, seccomp, dependency('libcap-ng', static: link_statically)]

jailer = declare_dependency(
  link_with: static_library('jailer',
    'cgroup.cpp',
    'entries.cpp',
    'filter.cpp',
    'inheritance.cpp',
    'jail.cpp',
    'options.cpp',
    'privileges.cpp',
    'root.cpp',
    'supervisor.cpp',
    dependencies: jailer_dependencies),
  dependencies: jailer_dependencies)

# The linker would warn of name lookups in a part of libcap-ng that we never call.
runtime += executable('mayfly-jailer', 'main.cpp', dependencies: jailer, install: true,
  link_args: [static_link_args, link_statically ? cpp.get_supported_link_arguments('-Wl,--no-warnings') : []])
