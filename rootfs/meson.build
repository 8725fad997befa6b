erofs_writer = declare_dependency(
  link_with: static_library('erofs_writer',
    'erofs_format.cpp',
    'erofs_writer.cpp',
    'file_tree.cpp',
    'sparse_output.cpp',
    dependencies: base),
  dependencies: base)

erofs_reader = declare_dependency(
  link_with: static_library('erofs_reader', 'import/erofs_reader.cpp', 'import/stream.cpp',
    dependencies: [erofs_writer, sha256]),
  dependencies: [erofs_writer, sha256])

image_store = declare_dependency(
  link_with: static_library('image_store', 'image.cpp', 'image_store.cpp', dependencies: base),
  dependencies: base)

# The guest's end of `mayfly image build`, for the agent.
root_stream = declare_dependency(
  link_with: static_library('root_stream', '../agent/root_stream.cpp', dependencies: erofs_writer),
  dependencies: erofs_writer)

image_import_dependencies = [confine, erofs_reader, image_store]
# libarchive's own list for a static link has much that reading a tar does not use.
foreach name : ['archive', 'bz2', 'lz4', 'lzma', 'zstd', 'z']
  image_import_dependencies += cpp.find_library(name, static: link_statically)
endforeach
image_import = declare_dependency(
  link_with: static_library('image_import',
    'import/bundle.cpp',
    'import/catalog.cpp',
    'import/commit.cpp',
    'import/decompress.cpp',
    'import/import.cpp',
    'import/layer.cpp',
    'import/manifest.cpp',
    'import/naming.cpp',
    'import/new_image.cpp',
    'import/progress.cpp',
    'import/pull.cpp',
    'import/tar_reader.cpp',
    dependencies: image_import_dependencies),
  dependencies: image_import_dependencies)

# Its one file is nearly all CLI11, which is slow to optimise and runs once.
# Only glibc is shared, because iconv() loads the host's modules.
executable('mayfly-image', 'import/main.cpp',
  dependencies: image_import, override_options: ['optimization=0'],
  link_args: link_statically ? ['-static-libstdc++', '-static-libgcc'] : [],
  install: true, install_dir: private_dir)
