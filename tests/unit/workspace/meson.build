executable('workspace_tests',
  'fixture.cpp',
  'git_test.cpp',
  'pack_test.cpp',
  'stream_test.cpp',
  'write_back_test.cpp',
  dependencies: [doctest, workspace, agent_changes], override_options: unit_options)
