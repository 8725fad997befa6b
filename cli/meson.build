subdir('emulator')

arguments = declare_dependency(
  link_with: static_library('arguments', 'arguments.cpp', dependencies: [base, dependency('CLI11')]),
  dependencies: base)

executable('mayfly',
  'delegation.cpp',
  'doctor.cpp',
  'emulate.cpp',
  'gc.cpp',
  'image.cpp',
  'log.cpp',
  'log_reader.cpp',
  'main.cpp',
  'run.cpp',
  'run_options.cpp',
  'stats.cpp',
  'streams.cpp',
  dependencies: [arguments, emulator, sandbox], link_args: static_link_args, install: true)
