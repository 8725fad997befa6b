executable('proxy_tests',
  'confinement_test.cpp',
  'http_test.cpp',
  'policy_test.cpp',
  'settings_test.cpp',
  dependencies: [doctest, proxy_core, egress], override_options: unit_options)
