agent_changes = declare_dependency(
  link_with: static_library('agent_changes', 'changes.cpp', dependencies: base),
  dependencies: base)
