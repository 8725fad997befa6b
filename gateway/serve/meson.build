# Part of the CLI, as `mayfly serve`.
serve = declare_dependency(
  link_with: static_library('serve',
    'emulated.cpp',
    'plan.cpp',
    'service.cpp',
    dependencies: [emulator, pool_config, program]),
  dependencies: [emulator, pool_config, program])
