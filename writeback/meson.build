writeback_confinement = declare_dependency(
  link_with: static_library('writeback_confinement', 'confinement.cpp', dependencies: confine),
  dependencies: confine)

writeback = executable('mayfly-writeback', 'main.cpp',
  dependencies: [workspace, writeback_confinement], link_args: static_link_args, install: true)
