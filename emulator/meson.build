emulator = declare_dependency(
  link_with: static_library('emulator',
    'emulator.cpp',
    'layout.cpp',
    'link.cpp',
    'machine.cpp',
    'saved_state.cpp',
    dependencies: base),
  dependencies: store)

runtime += executable('mayfly-emulator',
  'command.cpp',
  'filesystems.cpp',
  'init.cpp',
  'main.cpp',
  dependencies: emulator, link_args: static_link_args, install: true, install_dir: private_dir)
