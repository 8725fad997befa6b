agent_changes = declare_dependency(
  link_with: static_library('agent_changes', 'changes.cpp', 'origins.cpp', dependencies: base),
  dependencies: base)

agent_protocol = declare_dependency(
  link_with: static_library('agent_protocol', 'protocol.cpp', 'users.cpp', dependencies: base),
  dependencies: base)

agent = executable('mayfly-agent',
  'cgroups.cpp',
  'clock.cpp',
  'deadline.cpp',
  'guest.cpp',
  'java_store.cpp',
  'local_layer.cpp',
  'lookups.cpp',
  'main.cpp',
  'mounting.cpp',
  'network.cpp',
  'relay.cpp',
  'root.cpp',
  'settings.cpp',
  'task.cpp',
  'transfer.cpp',
  dependencies: [agent_protocol, agent_changes, root_stream, libcrypto, cpp.find_library('resolv', static: link_statically)],
  link_args: static_link_args)

custom_target('initramfs',
  input: agent, output: 'initramfs.cpio',
  command: [find_program('make-initramfs'), '@INPUT@', '@OUTPUT@'],
  install: true, install_dir: private_dir)
