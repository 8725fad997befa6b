confine = declare_dependency(
  link_with: static_library('confine', 'landlock.cpp', 'privileges.cpp', 'syscall_filter.cpp',
    dependencies: [base, seccomp]),
  dependencies: [base, seccomp])
