erofs_writer = declare_dependency(
  link_with: static_library('erofs_writer',
    'erofs_format.cpp',
    'erofs_writer.cpp',
    'file_tree.cpp',
    'sparse_output.cpp',
    dependencies: base),
  dependencies: base)
