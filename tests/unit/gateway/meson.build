unit_tests += executable('gateway_tests',
  'decisions_test.cpp',
  # A sanitizer needs files and memory that confinement takes away.
  get_option('b_sanitize') == 'none' ? ['confinement_test.cpp'] : [],
  dependencies: [doctest, gateway], override_options: unit_options)
