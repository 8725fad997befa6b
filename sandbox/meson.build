boundary_log = declare_dependency(
  link_with: static_library('boundary_log', 'boundary_log.cpp', dependencies: base),
  dependencies: base)

subdir('workspace')

subdir('egress')

sandbox_dependencies = [agent_protocol, boundary_log, egress, image_store, sha256, workspace]
sandbox = declare_dependency(
  link_with: static_library('sandbox',
    'agent_channel.cpp',
    'attach.cpp',
    'cell_outputs.cpp',
    'cgroups.cpp',
    'clock_sync.cpp',
    'command_table.cpp',
    'console.cpp',
    'disk_promise.cpp',
    'execution.cpp',
    'file_transfer.cpp',
    'guest_files.cpp',
    'host.cpp',
    'leftovers.cpp',
    'lifetime.cpp',
    'machine.cpp',
    'machine_api.cpp',
    'path_marks.cpp',
    'policy.cpp',
    'ports.cpp',
    'records.cpp',
    'sandbox.cpp',
    'scratch.cpp',
    'session.cpp',
    'spec.cpp',
    'start.cpp',
    'task_request.cpp',
    'template_building.cpp',
    'templates.cpp',
    'touched_pages.cpp',
    'update.cpp',
    'vm_start.cpp',
    'watchdog.cpp',
    dependencies: sandbox_dependencies),
  dependencies: sandbox_dependencies)
