boundary_log = declare_dependency(
  link_with: static_library('boundary_log', 'boundary_log.cpp', 'log_manifests.cpp', 'stored_logs.cpp',
    dependencies: [sha256, store]),
  dependencies: [sha256, store])
