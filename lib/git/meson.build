git_index = declare_dependency(
  link_with: static_library('git_index', 'hash.cpp', 'index.cpp', dependencies: sha256),
  dependencies: sha256)
