gateway_dependencies = [orders, proxy_core, refusal, sha256]
gateway = declare_dependency(
  link_with: static_library('gateway',
    'client.cpp',
    'confinement.cpp',
    'connections.cpp',
    'forward.cpp',
    'link.cpp',
    'routes.cpp',
    'server.cpp',
    'settings.cpp',
    'upstream.cpp',
    dependencies: gateway_dependencies),
  dependencies: gateway_dependencies)

# As for the proxy, only glibc is shared.
gateway_link_args = link_statically ? ['-static-libstdc++', '-static-libgcc'] : []
executable('mayfly-gateway', 'main.cpp', dependencies: gateway, link_args: gateway_link_args, install: true)
executable('mayfly-dial', 'dial.cpp',
  dependencies: gateway, link_args: gateway_link_args, install: true, install_dir: private_dir)

install_data('mayfly-serve.service', install_dir: get_option('datadir') / 'mayfly')
