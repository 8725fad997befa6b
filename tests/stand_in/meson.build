# The real pool, but for the few functions that these files define again. The linker takes the first of each.
executable('mayfly-pool',
  'agent.cpp',
  'machine.cpp',
  '../../agent/file_requests.cpp',
  '../../agent/transfer.cpp',
  '../../agent/trust.cpp',
  '../../pool/main.cpp',
  '../../pool/wiping.cpp',
  dependencies: [pool, program], link_args: [static_link_args, '-Wl,--allow-multiple-definition'])
