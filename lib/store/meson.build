store = declare_dependency(
  link_with: static_library('store', 'blob_folder.cpp', 'formats.cpp', 'lease.cpp', 'store.cpp', dependencies: sha256),
  dependencies: sha256)
