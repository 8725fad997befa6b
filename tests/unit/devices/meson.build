fake_driver = declare_dependency(
  link_with: static_library('fake_driver', 'driver.cpp', dependencies: devices, override_options: unit_options),
  dependencies: devices)

unit_tests += executable('devices_tests',
  'block_test.cpp',
  'keyboard_test.cpp',
  'layers_test.cpp',
  'mmio_test.cpp',
  'net_test.cpp',
  'rate_limiter_test.cpp',
  'reclaim_test.cpp',
  'serial_test.cpp',
  'threads_test.cpp',
  'virtqueue_test.cpp',
  'vsock_test.cpp',
  dependencies: [doctest, fake_driver], override_options: unit_options)
