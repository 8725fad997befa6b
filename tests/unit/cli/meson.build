unit_tests += executable('cli_tests', 'agent_test.cpp', 'decisions_test.cpp',
  dependencies: [doctest, cli], override_options: unit_options)
