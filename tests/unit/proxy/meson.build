unit_tests += executable('proxy_tests',
  # A sanitizer's shadow memory is far over the limit that confinement sets.
  get_option('b_sanitize') == 'none' ? ['confinement_test.cpp'] : [],
  'http_test.cpp',
  'policy_test.cpp',
  'relay_test.cpp',
  'rule_change_test.cpp',
  'secrets_test.cpp',
  'settings_test.cpp',
  'tls_test.cpp',
  'url_rule_test.cpp',
  dependencies: [doctest, proxy_core, egress, policy], override_options: unit_options)
