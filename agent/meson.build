agent_changes = declare_dependency(
  link_with: static_library('agent_changes', 'mounts/activity_watch.cpp', 'mounts/changes.cpp', 'mounts/known_files.cpp', 'mounts/left_out.cpp',
    'mounts/moves.cpp', 'mounts/origins.cpp', 'mounts/update.cpp',
    dependencies: sha256),
  dependencies: sha256)

agent_protocol = declare_dependency(
  link_with: static_library('agent_protocol', 'output_tail.cpp', 'protocol.cpp', dependencies: base),
  dependencies: base)

# The Python kernel, as a C++ string.
kernel_source = custom_target('kernel_source',
  input: 'python/kernel.py', output: 'kernel_source.inc', capture: true,
  command: ['sed', '-e', '1s/^/R"python(/', '-e', '$a)python"', '@INPUT@'])

agent = executable('mayfly-agent',
  'cgroups.cpp',
  'clock.cpp',
  'command_table.cpp',
  'file_requests.cpp',
  'guest.cpp',
  'local_layer.cpp',
  'main.cpp',
  'mounting.cpp',
  'network.cpp',
  'python/contexts.cpp',
  'reclaim.cpp',
  'relay.cpp',
  'root.cpp',
  'task.cpp',
  'transfer.cpp',
  'trust.cpp',
  kernel_source,
  dependencies: [agent_protocol, agent_changes, git_index, root_stream, libcrypto, cpp.find_library('resolv', static: link_statically)],
  link_args: static_link_args)

runtime += custom_target('initramfs',
  input: agent, output: 'initramfs.cpio',
  command: [find_program('make-initramfs'), '@INPUT@', '@OUTPUT@'],
  install: true, install_dir: private_dir, install_tag: 'runtime')
