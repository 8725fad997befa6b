executable('base_tests',
  'files_test.cpp',
  'text_test.cpp',
  dependencies: [doctest, sha256], override_options: unit_options)
