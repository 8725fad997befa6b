# Tests build unoptimised, which is three times as quick; the code under test is the released build.
unit_options = ['optimization=0']
# doctest is one header, for which Debian 13 has no pkg-config file.
doctest = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', override_options: unit_options))

subdir('bin')

# Each other folder builds a program named *_tests, and scripts/test runs every one.
subdir('base')

subdir('devices')

subdir('vmm')

subdir('jailer')

subdir('rootfs')

subdir('workspace')

subdir('proxy')

subdir('sandbox')

subdir('pool')

subdir('gateway')

subdir('cli')

# The tests with threads, and no more code than they need, for scripts/sanitize to build with TSan.
executable('threaded',
  '../../pool/admission.cpp',
  '../../sandbox/execution.cpp',
  '../../sandbox/session/lifetime.cpp',
  'base/files_test.cpp',
  'devices/threads_test.cpp',
  'pool/admission_test.cpp',
  'sandbox/execution_test.cpp',
  'sandbox/lifetime_test.cpp',
  dependencies: [doctest, agent_protocol, fake_driver, sha256, store], build_by_default: false)
