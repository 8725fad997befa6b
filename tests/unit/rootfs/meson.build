unit_tests += executable('rootfs_tests',
  'dockerfile_test.cpp',
  'erofs_test.cpp',
  'image_test.cpp',
  dependencies: [doctest, image_import], override_options: unit_options)
