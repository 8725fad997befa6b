writeback_confinement = declare_dependency(
  link_with: static_library('writeback_confinement', 'confinement.cpp', dependencies: confine),
  dependencies: confine)

writeback_core = declare_dependency(
  link_with: static_library('writeback_core',
    'bases.cpp',
    'conflicts.cpp',
    'diff.cpp',
    'git/files_out.cpp',
    'git/guard.cpp',
    'git/history.cpp',
    'git/merge_index.cpp',
    'git/merge_refs.cpp',
    'git/merger.cpp',
    'git/objects.cpp',
    'git/repository.cpp',
    'git/scratch.cpp',
    'guards.cpp',
    'ignored.cpp',
    'in_use.cpp',
    'journal.cpp',
    'judge.cpp',
    'link_guard.cpp',
    'merge_text.cpp',
    'patch.cpp',
    'placer.cpp',
    'receiver.cpp',
    'refresh.cpp',
    'refresh_plan.cpp',
    'set_aside.cpp',
    'staging.cpp',
    'tar_in.cpp',
    'tar_out.cpp',
    'transaction.cpp',
    'uncover_guard.cpp',
    'update_writer.cpp',
    'write_back.cpp',
    dependencies: [workspace, image_import]),
  dependencies: [workspace, image_import])

writeback = executable('mayfly-writeback', 'main.cpp',
  dependencies: [writeback_core, writeback_confinement], link_args: static_link_args, install: true)
runtime += writeback
