cli_dependencies = [base64, emulator, program]
cli = declare_dependency(
  link_with: static_library('cli',
    'doctor.cpp',
  'host_facts.cpp',
  'trial_run.cpp',
    'emulate.cpp',
    'gc.cpp',
    'image.cpp',
    'log.cpp',
    'log_reader.cpp',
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
    dependencies: cli_dependencies),
  dependencies: cli_dependencies)

executable('mayfly', 'main.cpp', dependencies: cli, link_args: static_link_args, install: true)
