# Only scripts/fuzz builds these, with clang. They are declared in every build so that clang-tidy sees them.
fuzz_target = static_library('fuzz_target', 'guest.cpp', 'target.cpp',
  dependencies: fake_driver, build_by_default: false)

foreach name, code : {
  'agent': [sandbox, writeback_core],
  'api': vmm,
  'devices': fake_driver,
  'dockerfile': image_import,
  'e2b': gateway,
  'gateway': [gateway, pool_config],
  'image_archive': image_import,
  'log_reader': cli,
  'mcp': cli,
  'pool_api': pool,
  'proxy_http': proxy_core,
  'proxy_policy': proxy_core,
  'root_stream': image_import,
  'url_rules': proxy_core,
  'vm_files': [vmm, fake_driver],
  'vsock': fake_driver,
  'write_back': writeback_core,
}
  executable(name, name + '.cpp',
    dependencies: code, link_with: fuzz_target, link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
