executable('sandbox_tests',
  'console_test.cpp',
  'disk_promise_test.cpp',
  'execution_test.cpp',
  'lifetime_test.cpp',
  'session_parts_test.cpp',
  'spec_test.cpp',
  dependencies: [doctest, sandbox], override_options: unit_options)
