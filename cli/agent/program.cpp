#include "cli/agent/program.h"

#include <elf.h>

#include "cli/commands/exec.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/terminal.h"
#include "workspace/git/names.h"

namespace mayfly::cli {
namespace {

std::string npm_prefix(const Profile& profile, const Home& home) {
  return fmt::format("{}/{}/npm", home.agents(), profile.name);
}

bool is_elf(const std::string& path) {
  std::string start(SELFMAG, '\0');
  const auto file = open_file(path, O_RDONLY);
  return file && read_exact(file->get(), start) && start == ELFMAG;
}

// `npm install -g` puts a package's dependencies inside it. Other tools put them beside it.
bool has_its_dependencies(const std::string& package) {
  const Json manifest = read_file(package + "/package.json")
                            .and_then([](const auto& text) { return parse_json(text); })
                            .value_or(Json());
  const auto lists = [&](const char* key) { return manifest.contains(key) && !manifest[key].empty(); };
  return (!lists("dependencies") && !lists("optionalDependencies")) ||
         std::ranges::any_of(names_in(package + "/node_modules"),
                             [](const auto& name) { return name[0] != '.'; });
}

std::optional<AgentProgram> mountable(const Profile& profile, const std::string& path) {
  const std::string real = real_path(path).value_or("");
  if (profile.is_standalone && is_elf(real)) return AgentProgram{real};
  const std::string mark = fmt::format("/node_modules/{}/", profile.package);
  const std::size_t at = real.rfind(mark);
  if (at == std::string::npos) return std::nullopt;
  const std::size_t end = at + mark.size() - 1;
  if (!has_its_dependencies(real.substr(0, end))) return std::nullopt;
  return AgentProgram{real.substr(0, end), real.substr(end)};
}

}  // namespace

std::optional<AgentProgram> AgentProgram::find_installed(const Profile& profile) {
  return mountable(profile, find_program(profile.program).value_or(""));
}

std::optional<AgentProgram> AgentProgram::find_from_npm(const Profile& profile, const Home& home) {
  return mountable(profile, fmt::format("{}/bin/{}", npm_prefix(profile, home), profile.program));
}

Result<AgentProgram> AgentProgram::install(const Profile& profile, const PoolClient& pool, ProjectPlan plan) {
  const Home& home = plan.project.home;
  const std::string prefix = npm_prefix(profile, home);
  tell_user(fmt::format("installing {} from npm, once, in {}", profile.package, prefix));
  const LaunchFolder draft = TRY(LaunchFolder::create(home, profile));
  std::erase_if(plan.assignments, [](const Assignment& one) {
    return !workspace::among(one.setting->key, "ca_files upstream_proxy allow_private synthetic_range");
  });
  plan.assignments.insert(
      plan.assignments.end(),
      {{&setting_for("image"), "dev", profile.file},
       {&setting_for("allow_hosts"), "@npm:read", profile.file},
       {&setting_for("mounts"), MountSpec{draft.path(), "/out", true}.text(), profile.file}});
  RunPlan run = TRY(plan.for_pool(pool));
  run.command = {"sh", "-c", R"(npm install --global --prefix /out --no-audit --no-fund -- "$0" >&2)",
                 profile.package};
  const auto status = run_in_pool(pool, run);
  const auto failed = [&](const std::string& why) {
    return with_hint(fail("cannot install {}: {}", profile.package, why),
                     fmt::format("install it yourself, so that `{}` is on your PATH", profile.program));
  };
  if (status != 0)
    return failed(status ? fmt::format("npm's status is {}", *status) : status.error().message);
  // If this fails, another command has installed it meanwhile.
  (void)::rename(draft.path().c_str(), prefix.c_str());
  if (auto program = find_from_npm(profile, home)) return *std::move(program);
  return failed(fmt::format("{} has no program called {}", prefix, profile.program));
}

}  // namespace mayfly::cli
