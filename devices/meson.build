devices = declare_dependency(
  link_with: static_library('devices',
    'block.cpp',
    'buffers.cpp',
    'keyboard.cpp',
    'net.cpp',
    'rng.cpp',
    'serial.cpp',
    'virtio_mmio.cpp',
    'virtqueue.cpp',
    'vsock.cpp',
    'vsock_connection.cpp',
    dependencies: base),
  dependencies: base)
