egress = declare_dependency(
  link_with: static_library('egress', 'checks.cpp', 'egress.cpp', 'tally.cpp',
    dependencies: [boundary_log, proxy_settings]),
  dependencies: [boundary_log, proxy_settings])
