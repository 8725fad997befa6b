rules = declare_dependency(
  link_with: static_library('rules',
    'address.cpp',
    'outer_host.cpp',
    'presets.cpp',
    'protocol.cpp',
    'rule.cpp',
    'rule_change.cpp',
    'settings.cpp',
    'url_rule.cpp',
    dependencies: base),
  dependencies: [
    base,
    cpp.find_library('idn2', static: link_statically),
    cpp.find_library('unistring', static: link_statically),
  ])
