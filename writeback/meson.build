writeback_confinement = declare_dependency(
  link_with: static_library('writeback_confinement', 'confinement.cpp', dependencies: confine),
  dependencies: confine)

writeback_errands = declare_dependency(
  link_with: static_library('writeback_errands',
    'diff.cpp',
    'errands.cpp',
    'patch.cpp',
    'refresh.cpp',
    'refresh_plan.cpp',
    'tar_in.cpp',
    'tar_out.cpp',
    'update_writer.cpp',
    dependencies: [workspace, image_import]),
  dependencies: [workspace, image_import])

writeback = executable('mayfly-writeback', 'main.cpp',
  dependencies: [writeback_errands, writeback_confinement], link_args: static_link_args, install: true)
