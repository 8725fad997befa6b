# Part of the CLI, as `mayfly serve`.
serve = declare_dependency(
  link_with: static_library('serve',
    'cluster.cpp',
    'emulated.cpp',
    'plan.cpp',
    'service.cpp',
    dependencies: [emulator, program]),
  dependencies: [emulator, program])
