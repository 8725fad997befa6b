# A sanitizer needs files and memory that confinement takes away.
if get_option('b_sanitize') == 'none'
  unit_tests += executable('gateway_tests', 'confinement_test.cpp', dependencies: [doctest, gateway], override_options: unit_options)
endif
