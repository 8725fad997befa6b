egress = declare_dependency(
  link_with: static_library('egress', 'checks.cpp', 'egress.cpp', 'tally.cpp',
    dependencies: [boundary_log, rules]),
  dependencies: [boundary_log, rules])
