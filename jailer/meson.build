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

executable('mayfly-jailer', 'main.cpp', dependencies: jailer, link_args: static_link_args, install: true)
