disks = declare_dependency(
  link_with: static_library('disks', 'disk.cpp', 'stream.cpp',
    dependencies: [base, sha256]),
  dependencies: [base, sha256])

erofs = declare_dependency(
  link_with: static_library('erofs',
    'disk_output.cpp',
    'erofs_format.cpp',
    'erofs_reader.cpp',
    'erofs_writer.cpp',
    'file_tree.cpp',
    dependencies: disks),
  dependencies: disks)

image_store = declare_dependency(
  link_with: static_library('image_store', 'disk_store.cpp', 'image.cpp', 'image_store.cpp', dependencies: disks),
  dependencies: [disks, store])

# The guest's end of `mayfly image build`, for the agent.
root_stream = declare_dependency(
  link_with: static_library('root_stream', '../agent/root_stream.cpp', dependencies: erofs),
  dependencies: erofs)

image_import_dependencies = [confine, erofs, image_store]
# libarchive's own list for a static link has much that reading a tar does not use.
foreach name : ['archive', 'bz2', 'lz4', 'lzma', 'zstd', 'z']
  image_import_dependencies += cpp.find_library(name, static: link_statically)
endforeach
image_import = declare_dependency(
  link_with: static_library('image_import',
    'dockerfile/builder.cpp',
    'dockerfile/copy.cpp',
    'dockerfile/ignore.cpp',
    'dockerfile/sources.cpp',
    'dockerfile/steps.cpp',
    'dockerfile/syntax.cpp',
    'dockerfile/words.cpp',
    'import/bundle.cpp',
    'import/catalog.cpp',
    'import/commit.cpp',
    'import/decompress.cpp',
    'import/export.cpp',
    'import/import.cpp',
    'import/layer.cpp',
    'import/manifest.cpp',
    'import/new_image.cpp',
    'import/registry.cpp',
    'import/tar_reader.cpp',
    'import/tar_writer.cpp',
    'import/unpacker.cpp',
    dependencies: image_import_dependencies),
  dependencies: image_import_dependencies)

# Its one file is nearly all CLI11, which is slow to optimise and runs once.
# Only glibc is shared, because iconv() loads the host's modules.
runtime += executable('mayfly-image', 'import/main.cpp',
  dependencies: image_import, override_options: ['optimization=0'],
  link_args: link_statically ? ['-static-libstdc++', '-static-libgcc'] : [],
  install: true, install_dir: private_dir)
