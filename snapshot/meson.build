snapshot = declare_dependency(
  link_with: static_library('snapshot',
    'memory_file.cpp',
    'output_file.cpp',
    'state_file.cpp',
    dependencies: base),
  dependencies: base)
