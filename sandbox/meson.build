boundary_log = declare_dependency(
  link_with: static_library('boundary_log', 'boundary_log.cpp', dependencies: base),
  dependencies: base)

subdir('workspace')

subdir('egress')
