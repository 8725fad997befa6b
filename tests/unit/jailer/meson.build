unit_tests += executable('jailer_tests', 'options_test.cpp', dependencies: [doctest, jailer], override_options: unit_options)

# What the end-to-end tests put in a jail in the VMM's place.
executable('prisoner', 'prisoner.cpp', dependencies: threads, link_args: '-static-pie',
  override_options: unit_options + ['b_sanitize=none'], cpp_args: '-U_FORTIFY_SOURCE')
