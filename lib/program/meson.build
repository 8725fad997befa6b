arguments = declare_dependency(
  link_with: static_library('arguments', 'arguments.cpp', dependencies: [base, dependency('CLI11')]),
  dependencies: base)

config_update = declare_dependency(
  link_with: static_library('config_update', 'config_update.cpp', dependencies: base),
  dependencies: base)

program = declare_dependency(
  link_with: static_library('program', 'program.cpp', dependencies: [arguments, sandbox]),
  dependencies: [arguments, config_update, sandbox])
