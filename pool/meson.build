# Apart from the rest, because `mayfly serve` reads the configuration too.
pool_config = declare_dependency(
  link_with: static_library('pool_config', 'admission.cpp', 'ceilings.cpp', 'config.cpp', dependencies: [api, sandbox]),
  dependencies: [api, sandbox])

pool = declare_dependency(
  link_with: static_library('pool',
    'checkpoints.cpp',
    'copies.cpp',
    'governor.cpp',
    'images.cpp',
    'ledger.cpp',
    'metrics.cpp',
    'pool.cpp',
    'server/answer.cpp',
    'server/blob_routes.cpp',
    'server/build_routes.cpp',
    'server/checkpoint_routes.cpp',
    'server/command_routes.cpp',
    'server/connection.cpp',
    'server/file_routes.cpp',
    'server/fs_routes.cpp',
    'server/limit_routes.cpp',
    'server/log_routes.cpp',
    'server/port_routes.cpp',
    'server/process_routes.cpp',
    'server/queries.cpp',
    'server/requests.cpp',
    'server/review_routes.cpp',
    'server/routes.cpp',
    'server/sandbox_routes.cpp',
    'server/server.cpp',
    'storage.cpp',
    'warm_pool.cpp',
    dependencies: pool_config),
  dependencies: pool_config)

service += executable('mayfly-pool', 'main.cpp', 'wiping.cpp',
  dependencies: [pool, program], link_args: static_link_args, install: true, install_tag: 'service')

install_data('mayfly-pool.service', 'openapi.json', install_dir: get_option('datadir') / 'mayfly')
