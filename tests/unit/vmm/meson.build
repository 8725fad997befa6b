# The init of the guests that tests/vm/test_vmm_*.py boot.
unit_tests += executable('test_guest', 'test_guest.cpp', link_args: ['-static-pie', '-s'], override_options: ['b_sanitize=none'])

unit_tests += executable('vmm_tests', 'cpu_features_test.cpp', 'cpuid_test.cpp', 'seccomp_test.cpp', 'snapshot_test.cpp',
  cpp_args: '-DFIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  dependencies: [doctest, vmm], override_options: unit_options)
