confine = declare_dependency(
  link_with: static_library('confine', 'child.cpp', 'landlock.cpp', 'privileges.cpp', 'syscall_filter.cpp',
    dependencies: [base, seccomp]),
  dependencies: [base, seccomp])
