subdir('emulator')

arguments = declare_dependency(
  link_with: static_library('arguments', 'arguments.cpp', dependencies: [base, dependency('CLI11')]),
  dependencies: base)

program = declare_dependency(
  link_with: static_library('program', 'delegation.cpp', 'program.cpp', dependencies: [arguments, sandbox]),
  dependencies: [arguments, sandbox])

executable('mayfly',
  'doctor.cpp',
  'emulate.cpp',
  'gc.cpp',
  'image.cpp',
  'log.cpp',
  'log_reader.cpp',
  'main.cpp',
  'mcp/command.cpp',
  'mcp/server.cpp',
  'mcp/tools.cpp',
  'mcp/workbench.cpp',
  'remote/body.cpp',
  'remote/client.cpp',
  'remote/copy.cpp',
  'remote/relay.cpp',
  'remote/run.cpp',
  'remote/sandboxes.cpp',
  'run.cpp',
  'run_options.cpp',
  'stats.cpp',
  'streams.cpp',
  dependencies: [base64, emulator, program], link_args: static_link_args, install: true)
