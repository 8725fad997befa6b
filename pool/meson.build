# The gateway refuses in the same form.
refusal = declare_dependency(
  link_with: static_library('refusal', 'refusal.cpp', dependencies: base),
  dependencies: base)

pool = declare_dependency(
  link_with: static_library('pool',
    'admission.cpp',
    'answer.cpp',
    'build_routes.cpp',
    'ceilings.cpp',
    'checkpoint_routes.cpp',
    'checkpoints.cpp',
    'command_routes.cpp',
    'config.cpp',
    'connection.cpp',
    'copies.cpp',
    'depot_routes.cpp',
    'file_routes.cpp',
    'fs_routes.cpp',
    'images.cpp',
    'metrics.cpp',
    'pool.cpp',
    'port_routes.cpp',
    'process_routes.cpp',
    'queries.cpp',
    'rehearsal.cpp',
    'requests.cpp',
    'review_routes.cpp',
    'routes.cpp',
    'sandbox_routes.cpp',
    'server.cpp',
    'tenant_access.cpp',
    'tenants.cpp',
    'warm_pool.cpp',
    dependencies: [base64, sandbox]),
  dependencies: [base64, refusal, sandbox])

executable('mayfly-pool', 'main.cpp', 'wiping.cpp',
  dependencies: [pool, program], link_args: static_link_args, install: true)

install_data('mayfly-pool.service', 'openapi.json', install_dir: get_option('datadir') / 'mayfly')
