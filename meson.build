project('mayfly', 'cpp',
  version: '0.3.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=gnu++20', 'optimization=2', 'debug=false', 'warning_level=2', 'werror=true',
    'b_pie=true', 'default_library=static', 'libdir=lib',
  ])

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-Wshadow', '-Wconversion', '-Wno-sign-conversion', '-Wno-missing-field-initializers',
  '-D_FORTIFY_SOURCE=2', '-D_GLIBCXX_ASSERTIONS', '-fstack-protector-strong', '-fstack-clash-protection',
  '-ffunction-sections', '-fdata-sections',
  # g++ 12 sees overlapping copies in plain std::string concatenation (its bug 105329).
  cpp.get_id() == 'gcc' ? ['-Wno-restrict'] : [],
  language: 'cpp')
add_project_link_arguments('-Wl,-z,relro,-z,now', '-Wl,--gc-sections', language: 'cpp')

# With libFuzzer's counters in the ASan build, the fuzzers and the unit tests share every object.
if cpp.get_id() == 'clang' and get_option('b_sanitize') == 'address,undefined'
  add_project_arguments(
    '-fno-sanitize-recover=all', '-fsanitize=fuzzer-no-link', '-fno-sanitize-coverage=stack-depth',
    '-fsanitize-coverage-ignorelist=../tests/fuzz/ignorelist.txt',
    '-fsanitize-ignorelist=../tests/fuzz/ignorelist.txt',
    language: 'cpp')
endif
if cpp.get_id() == 'clang' and get_option('b_sanitize') != 'none'
  # scripts/lib/sanitized.sh makes it.
  add_project_arguments('-include-pch', 'precompiled.pch', language: 'cpp')
endif

# A static program starts faster and needs no files in a jail. Sanitizers need the dynamic linker.
link_statically = get_option('b_sanitize') == 'none'
static_link_args = link_statically ? ['-static-pie'] : []
private_dir = get_option('libdir') / 'mayfly'

threads = dependency('threads')
seccomp = dependency('libseccomp', static: link_statically)

# The folders add their programs to these lists, so that scripts/build can make only one kind.
runtime = []  # what `mayfly run` needs
service = []  # the pool and the gateway
unit_tests = []

# Each folder comes after those that it uses.
subdir('lib/base')
subdir('lib/http')
subdir('lib/store')
subdir('lib/confine')
subdir('lib/git')
subdir('lib/rules')
subdir('lib/policy')
subdir('lib/log')
subdir('lib/api')
subdir('snapshot')
subdir('devices')
subdir('vmm')
subdir('jailer')
subdir('rootfs')
subdir('agent')
subdir('proxy')
subdir('workspace')
subdir('writeback')
subdir('sandbox')
subdir('emulator')
subdir('lib/program')
subdir('pool')
subdir('gateway')
subdir('gateway/serve')
subdir('cli')
subdir('tests/stand_in')
subdir('tests/unit')
subdir('tests/fuzz')

alias_target('runtime', runtime)
alias_target('programs', runtime, service)
alias_target('unit-tests', unit_tests)
