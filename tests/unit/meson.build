# Tests build unoptimised, which is three times as quick; the code under test is the released build.
unit_options = ['optimization=0']
doctest = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', override_options: unit_options),
  dependencies: dependency('doctest'))

# Each folder builds a program named *_tests, and scripts/test runs every one.
subdir('base')

subdir('devices')

subdir('vmm')

subdir('jailer')

subdir('rootfs')

subdir('workspace')

subdir('proxy')

subdir('sandbox')
