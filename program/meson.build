arguments = declare_dependency(
  link_with: static_library('arguments', 'arguments.cpp', dependencies: [base, dependency('CLI11')]),
  dependencies: base)

orders = declare_dependency(
  link_with: static_library('orders', 'orders.cpp', dependencies: base),
  dependencies: base)

program = declare_dependency(
  link_with: static_library('program', 'delegation.cpp', 'program.cpp', dependencies: [arguments, sandbox]),
  dependencies: [arguments, orders, sandbox])
