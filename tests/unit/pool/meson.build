executable('pool_tests',
  'admission_test.cpp',
  'ceilings_test.cpp',
  'requests_test.cpp',
  dependencies: [doctest, pool], override_options: unit_options)
