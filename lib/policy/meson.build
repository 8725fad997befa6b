policy = declare_dependency(
  link_with: static_library('policy',
    'all_limits.cpp',
    'files.cpp',
    'settings.cpp',
    'spec.cpp',
    dependencies: rules),
  dependencies: rules)
