boundary_log = declare_dependency(
  link_with: static_library('boundary_log', 'boundary_log.cpp', 'log_manifests.cpp', 'selection.cpp', 'stored_logs.cpp',
    dependencies: [sha256, store]),
  dependencies: [sha256, store])
