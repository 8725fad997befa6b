gateway_dependencies = [api, dependency('zlib', static: link_statically), config_update, proxy_core,  sha256]
gateway = declare_dependency(
  link_with: static_library('gateway',
    'cluster/peers.cpp',
    'cluster/routing.cpp',
    'confinement.cpp',
    'connections.cpp',
    'e2b/answers.cpp',
    'e2b/builds.cpp',
    'e2b/connect.cpp',
    'e2b/control.cpp',
    'e2b/creation.cpp',
    'e2b/filesystem.cpp',
    'e2b/guest.cpp',
    'e2b/interpreter.cpp',
    'e2b/processes.cpp',
    'e2b/recipe.cpp',
    'e2b/sandbox_info.cpp',
    'e2b/templates.cpp',
    'e2b/tokens.cpp',
    'e2b/traffic.cpp',
    'e2b/transfers.cpp',
    'e2b/uploads.cpp',
    'e2b/watchers.cpp',
    'forward.cpp',
    'routes.cpp',
    'server.cpp',
    'settings.cpp',
    'tenant_client.cpp',
    dependencies: gateway_dependencies),
  dependencies: gateway_dependencies)

# As for the proxy, only glibc is shared.
gateway_link_args = link_statically ? ['-static-libstdc++', '-static-libgcc'] : []
gateway_program = {'dependencies': gateway, 'link_args': gateway_link_args, 'install': true, 'install_tag': 'service'}
service += executable('mayfly-gateway', 'main.cpp', kwargs: gateway_program)
service += executable('mayfly-dial', 'dial.cpp', kwargs: gateway_program, install_dir: private_dir)
service += executable('mayfly-peers', 'cluster/main.cpp', kwargs: gateway_program, install_dir: private_dir)

install_data('mayfly-serve.service', install_dir: get_option('datadir') / 'mayfly')
