unit_tests += executable('pool_tests',
  'admission_test.cpp',
  'ceilings_test.cpp',
  'openapi_test.cpp',
  'requests_test.cpp',
  'settings_test.cpp',
  cpp_args: '-DOPENAPI_FILE="@0@"'.format(meson.project_source_root() / 'pool/openapi.json'),
  dependencies: [doctest, pool], override_options: unit_options)
