unit_tests += executable('base_tests',
  'duplex_test.cpp',
  'files_test.cpp',
  'http_test.cpp',
  'process_test.cpp',
  'store_test.cpp',
  'text_test.cpp',
  'wire_test.cpp',
  dependencies: [doctest, http, sha256, store], override_options: unit_options)
