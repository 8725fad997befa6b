pool = declare_dependency(
  link_with: static_library('pool',
    'admission.cpp',
    'answer.cpp',
    'ceilings.cpp',
    'command_routes.cpp',
    'config.cpp',
    'connection.cpp',
    'file_routes.cpp',
    'fs_routes.cpp',
    'metrics.cpp',
    'pool.cpp',
    'port_routes.cpp',
    'process_routes.cpp',
    'queries.cpp',
    'refusal.cpp',
    'rehearsal.cpp',
    'requests.cpp',
    'routes.cpp',
    'sandbox_routes.cpp',
    'server.cpp',
    'warm_pool.cpp',
    dependencies: [base64, sandbox]),
  dependencies: [base64, sandbox])

executable('mayfly-pool', 'main.cpp', 'wiping.cpp',
  dependencies: [pool, program], link_args: static_link_args, install: true)

install_data('mayfly-pool.service', 'openapi.json', install_dir: get_option('datadir') / 'mayfly')
