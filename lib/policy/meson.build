policy = declare_dependency(
  link_with: static_library('policy',
    'all_limits.cpp',
    'files.cpp',
    'mounts.cpp',
    'settings.cpp',
    'spec.cpp',
    dependencies: rules),
  dependencies: rules)
