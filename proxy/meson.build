# What sandbox/ shares with the proxy: the options, and how to check them.
proxy_settings = declare_dependency(
  link_with: static_library('proxy_settings', 'address.cpp', 'rule.cpp', 'settings.cpp', dependencies: base),
  dependencies: [
    base,
    cpp.find_library('idn2', static: link_statically),
    cpp.find_library('unistring', static: link_statically),
  ])
