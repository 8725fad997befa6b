emulator = declare_dependency(
  link_with: static_library('emulator',
    'connection.cpp',
    'emulator.cpp',
    'machine.cpp',
    dependencies: base),
  dependencies: store)

runtime += executable('mayfly-emulator',
  'init.cpp',
  'main.cpp',
  dependencies: emulator, link_args: static_link_args, install: true, install_dir: private_dir)
