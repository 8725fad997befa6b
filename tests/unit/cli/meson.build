unit_tests += executable('cli_tests', 'decisions_test.cpp', dependencies: [doctest, cli], override_options: unit_options)
