// `mayfly init` and `mayfly trust`: writing a project's mayfly.json, and agreeing to one.

#include <termios.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/project/policy_file.h"
#include "lib/base/files.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"

namespace mayfly::cli {
namespace {

struct PackageManager {
  const char* marker;  // the file at the project's top that shows it
  const char* registry;
  const char* setup;
  const char* other_inputs = "";    // separated by spaces
  const char* debian_package = "";  // if the image lacks the tool
};

// For each registry, the first row whose file exists is taken. pip cannot uninstall the image's own
// packages, so it is told to leave them be. The project is a filesystem of its own, at whose top pnpm would
// put its store, and write-back would bring all of that to the host.
constexpr std::array package_managers{
    PackageManager{"pnpm-lock.yaml", "@npm",
                   "npm install -g pnpm@10 && pnpm config set store-dir ~/.pnpm-store && "
                   "pnpm install --frozen-lockfile",
                   "package.json pnpm-workspace.yaml"},
    PackageManager{".yarnrc.yml", "@npm", "npm install -g @yarnpkg/cli-dist && yarn install --immutable",
                   "package.json yarn.lock"},
    PackageManager{"yarn.lock", "@npm", "npm install -g yarn && yarn install --frozen-lockfile",
                   "package.json"},
    PackageManager{"npm-shrinkwrap.json", "@npm", "npm ci", "package.json"},
    PackageManager{"package-lock.json", "@npm", "npm ci", "package.json"},
    PackageManager{"package.json", "@npm", "npm install --no-package-lock"},
    PackageManager{"uv.lock", "@pypi", "pip install uv && uv sync --frozen", "pyproject.toml"},
    PackageManager{"poetry.lock", "@pypi",
                   "pip install --ignore-installed poetry && poetry install --no-root", "pyproject.toml"},
    PackageManager{"requirements.txt", "@pypi", "pip install --ignore-installed -r requirements.txt"},
    PackageManager{"pyproject.toml", "@pypi", "pip install --ignore-installed -e ."},
    PackageManager{"Cargo.lock", "@crates", "cargo fetch --locked", "Cargo.toml", "cargo"},
    PackageManager{"go.mod", "@go", "go mod download", "go.sum", "golang-go"},
};

// Registries go in `allow_hosts`, which the set-up has too, so that later installs work as well.
Json policy_for(const std::string& root) {
  Words hosts;
  Words steps;
  Words inputs;
  Words debian_packages;
  for (const PackageManager& manager : package_managers) {
    const std::string host = fmt::format("{}:read", manager.registry);
    if (!exists(root + "/" + manager.marker) || std::ranges::count(hosts, host) > 0) continue;
    hosts.push_back(host);
    steps.emplace_back(manager.setup);
    inputs.emplace_back(manager.marker);
    for (const auto name : split(manager.other_inputs, ' ')) {
      if (!name.empty() && exists(fmt::format("{}/{}", root, name))) inputs.emplace_back(name);
    }
    if (*manager.debian_package != '\0') debian_packages.emplace_back(manager.debian_package);
  }
  Json policy{{"version", policy_format_version}, {"allow_hosts", hosts}};
  if (!debian_packages.empty()) {
    steps.insert(steps.begin(), "apt-get update && apt-get install -y " + join(debian_packages, " "));
    policy["setup_allow_hosts"] = Words{"@debian:read"};
  }
  if (!steps.empty()) policy.update({{"setup", join(steps, " && ")}, {"setup_inputs", inputs}});
  return policy;
}

// It fails if the file has appeared meanwhile, and leaves no part of a file behind.
Result<> write_new_file(const std::string& path, std::string_view content) {
  const Fd file = TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0666));
  const auto written = write_all(file.get(), content);
  if (written) return {};
  ::unlink(path.c_str());
  return in_context(path, written.error());
}

// Every value, escaped, as it will be obeyed. The keys come again at the end, so that a long value cannot
// push another out of sight.
std::string describe_grants(const Project& project, const ProjectFile& file) {
  if (file.assignments.empty()) return printable(project.file()) + " sets nothing.\n";
  std::string text;
  Words keys;
  for (const Assignment& one : file.assignments) {
    if (keys.empty() || keys.back() != one.setting->key) {
      keys.emplace_back(one.setting->key);
      text += fmt::format("{}: {}\n", one.setting->key, one.setting->help);
    }
    const std::string path = host_path_in(one);
    const bool is_outside = !path.empty() && !is_within(path, project.root);
    const char* mark = one.setting == &setting_for("secret_from") ? "RUNS ON THIS MACHINE: "
                       : is_outside                               ? "OUTSIDE THE PROJECT: "
                                                                  : "";
    text += fmt::format("    {}{}\n", mark, printable(one.value));
  }
  return text + fmt::format("\n{} sets {}.\n", printable(project.file()), join(keys, ", "));
}

Result<> ask_for_trust() {
  if (::isatty(STDIN_FILENO) == 0 || ::isatty(STDOUT_FILENO) == 0)
    return with_hint(fail("there is no terminal to ask on, so the file is not trusted"),
                     "if you have read what it grants, run `mayfly trust --yes`");
  // What was typed before the question is no answer to it.
  ::tcflush(STDIN_FILENO, TCIFLUSH);
  TRY(write_all(STDOUT_FILENO, "Trust it? [y/N] "));
  std::array<char, 256> line{};
  const std::string answer = to_lower(trim({line.data(), TRY(read_some(STDIN_FILENO, line))}));
  if (answer != "y" && answer != "yes") return fail("the file is not trusted");
  return {};
}

}  // namespace

Result<int> init_command(const Words& words) {
  Arguments arguments("mayfly init",
                      "Write a mayfly.json for this project from its lockfiles, and trust it. It lets the\n"
                      "sandbox read their registries, and installs the packages as its set-up.",
                      "  mayfly init && mayfly shell\n");
  TRY(arguments.parse(words, 0));
  const Project project = TRY(Project::find());
  TRY(project.check_mountable());
  if (project.has_file)
    return with_hint(fail("{} exists already", project.file()), "edit it, and then run `mayfly trust`");
  const std::string bytes = dump_json(policy_for(project.root), 2) + "\n";
  const ProjectFile file = TRY(ProjectFile::parse(project, bytes));
  TRY(write_new_file(project.file(), bytes));
  TRY(file.trust(project));
  TRY(write_all(STDOUT_FILENO, describe_grants(project, file)));
  if (file.assignments.empty())
    tell_user("no lockfile was found, so the sandbox has no network and no set-up");
  return 0;
}

Result<int> trust_command(const Words& words) {
  Arguments arguments("mayfly trust [OPTIONS]",
                      "Show what the project's mayfly.json would grant, and ask whether to trust it.\n"
                      "The trust holds for those bytes at that path.",
                      "  mayfly trust\n");
  bool agrees = false;
  arguments.flag("-y,--yes", agrees, "Do not ask");
  TRY(arguments.parse(words, 0));
  const Project project = TRY(Project::find());
  if (!project.has_file)
    return with_hint(fail("there is no {} in this folder or above it", project_file_name),
                     "`mayfly init` writes one");
  TRY(project.check_mountable());
  const ProjectFile file = TRY(ProjectFile::read(project));
  TRY(write_all(STDOUT_FILENO, describe_grants(project, file)));
  if (!agrees) TRY(ask_for_trust());
  const bool was_in_use = exists(project.state_folder()) && !ProjectFile::read_trusted(project);
  TRY(file.trust(project));
  if (was_in_use)
    tell_user(
        "if the project's sandbox is running, it keeps its old grants until the next `mayfly shell` or "
        "`mayfly rm .`");
  return 0;
}

}  // namespace mayfly::cli
