#include "cli/run_options.h"

#include <algorithm>

#include "cli/streams.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"
#include "sandbox/build_policy.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/egress/egress.h"
#include "workspace/paths.h"
#include "workspace/protected_paths.h"

namespace mayfly::cli {
namespace {

std::string mount_place(const Assignment& assignment) {
  if (assignment.setting != &setting_for("mounts")) return "";
  return parse_mount(assignment.value).value_or(MountSpec{}).guest;
}

// A task that could change these files would set the terms of the next run. The pool and the emulated host
// are given the settings and not the files, so the paths travel as a setting, with every symlink spelt out.
Result<> protect_settings_files(Words files, std::vector<Assignment>& assignments) {
  const Setting* protect = &setting_for("protect");
  const auto is_given = [&](const Assignment& one) { return one.setting == protect && !one.value.empty(); };
  bool writes = false;
  for (const Assignment& one : assignments) {
    if (is_given(one) || one.setting->host_file == HostFile::read_file) files.push_back(one.value);
    writes |= one.setting == &setting_for("mounts") && one.value.ends_with(":rw");
  }
  std::erase_if(assignments, is_given);
  for (const auto& file : files) {
    if (!writes || file.empty()) continue;
    for (auto& name : workspace::names_on_host(TRY(absolute_path(file))))
      assignments.push_back({protect, std::move(name), protect->flag});
  }
  return {};
}

// People name what to leave out as their shell completes it. A path that leads into a mount from the current
// folder is added as the absolute path that mounts match. One that can only be a mistake is refused.
Result<> add_host_excludes(std::vector<Assignment>& assignments, const std::string& context) {
  const Spec spec = TRY(apply_assignments(assignments));
  auto mounts = spec.workspace.mounts;
  if (!context.empty()) mounts.push_back({.host = context, .guest = context});
  if (mounts.empty() || !spec.from.empty()) return {};
  const std::string here = TRY(real_path("."));
  for (const std::string& glob : spec.workspace.exclude) {
    if (glob.find('/') >= glob.find_last_not_of('/')) continue;
    // The last name stays as it is: to exclude a symlink is not to exclude what it leads to.
    const std::string typed = workspace::resolve_text(here, glob);
    const std::string path =
        workspace::join_path(workspace::resolve_on_host("/", parent_path(typed)), file_name(typed));
    bool may_match = false;
    for (const MountSpec& mount : mounts) {
      const std::string root = workspace::resolve_on_host(here, mount.host);
      const auto inside = workspace::path_under(path, root);
      const bool is_inside = inside && !inside->empty();
      may_match |=
          is_inside || workspace::path_under(glob, mount.guest) || exists(workspace::join_path(root, glob));
      if (is_inside && path != glob && (root != here || glob.starts_with('/') || glob.starts_with("../")))
        assignments.push_back({&setting_for("exclude"), path, "--exclude"});
    }
    if (!may_match && exists(typed)) {
      return with_hint(fail("--exclude {}: that is not inside {}, so nothing would be left out",
                            shell_quote(glob), context.empty() ? "any mount" : "the context"),
                       "give a path inside it, or a name with no slash");
    }
  }
  return {};
}

// An empty --setup turns off a policy's, with what goes with it.
Result<> settle_setup(Spec& spec, std::vector<Assignment>& assignments, bool inherits) {
  SetupSpec& setup = spec.setup;
  if (setup.command.empty() &&
      std::ranges::count(assignments, &setting_for("setup"), &Assignment::setting) > 0) {
    setup = {};
    std::erase_if(assignments, [](const Assignment& one) {
      return std::string_view(one.setting->key).starts_with("setup");
    });
  }
  if (setup.command.empty() && !(setup.inputs.empty() && setup.allow_hosts.empty()))
    return fail("--setup-input and --setup-allow-host need --setup");
  if (!setup.command.empty() && (inherits || !spec.from.empty()))
    return fail("--setup is for a new sandbox, so it excludes --from, `fork` and `resume`");
  const auto valid =
      setup.allow_hosts.empty() ? Result<>() : validate(EgressSpec{.allow_hosts = setup.allow_hosts});
  return valid ? valid : in_context("--setup-allow-host", valid.error());
}

}  // namespace

void SettingOptions::declare(Arguments& arguments, const Words& left_out) {
  for (const Setting& setting : mayfly::settings()) {
    if (std::ranges::count(left_out, setting.key) > 0) continue;
    const std::string names =
        setting.letter != 0 ? fmt::format("-{},{}", setting.letter, setting.flag) : setting.flag;
    if (setting.is_flag()) {
      arguments.flag(names, flags_[&setting], setting.help);
    } else {
      arguments.options(names, setting.value_name, values_[&setting], setting.help);
    }
  }
  arguments.options("--env-file", "FILE", env_files_, "Read variables from lines of NAME=VALUE");
  arguments.option("--policy", "FILE", policy_, "Read these settings from JSON; flags win");
}

void SettingOptions::declare_for_copy(Arguments& arguments) {
  declare(arguments, {"from"});
  for (const Setting& setting : mayfly::settings()) {
    if (setting.in_copy == InCopy::fixed || setting.in_copy == InCopy::unused ||
        std::string_view(setting.key).starts_with("setup") || &setting == &setting_for("secret_from"))
      arguments.leave_out_of_help(setting.flag);
  }
}

Result<SettingOptions::FromFiles> SettingOptions::read_files() const {
  FromFiles read;
  if (!policy_.empty()) read.policy = TRY(read_policy_file(policy_));
  for (const Assignment& one : read.policy) {
    // Such a file may have come with a repository, and nobody has been asked to trust it.
    if (one.setting == &setting_for("secret_from"))
      return with_hint(fail("{}: a --policy file cannot run a command on this machine", one.origin),
                       "give --secret-from as an option, or put it in a mayfly.json that you trust");
  }
  for (const auto& path : env_files_) {
    const auto variables = TRY(read_env_file(path));
    for (const auto& warning : dotenv_warnings(variables)) tell_user(warning);
    read.variables.insert(read.variables.end(), variables.begin(), variables.end());
  }
  return read;
}

Result<std::vector<Assignment>> SettingOptions::assignments(const std::string& context,
                                                            std::vector<Assignment> first) const {
  if (!from_files_) from_files_ = TRY(read_files());
  std::vector<Assignment> all = std::move(first);
  all.insert(all.end(), from_files_->policy.begin(), from_files_->policy.end());
  std::vector<Assignment> given = from_files_->variables;
  for (const auto& [setting, values] : values_) {
    for (const auto& value : values) given.push_back({setting, value, setting->flag});
  }
  for (const auto& [setting, set] : flags_) {
    if (set) given.push_back({setting, "true", setting->flag});
  }
  // A flag's mount replaces the policy's at the same place.
  for (const Assignment& assignment : given) {
    const std::string place = mount_place(assignment);
    if (!place.empty())
      std::erase_if(all, [&](const Assignment& other) { return mount_place(other) == place; });
  }
  all.insert(all.end(), given.begin(), given.end());
  TRY(add_host_excludes(all, context));
  Words files = env_files_;
  files.push_back(policy_);
  for (const char* name : trust_variables) files.push_back(environment_variable(name).value_or(""));
  TRY(protect_settings_files(std::move(files), all));
  return all;
}

void RunOptions::declare(Arguments& arguments, const Words& left_out) {
  arguments.flag("-i,--interactive", interactive, "Pass standard input on (default: closed)");
  arguments.flag("-t,--tty", terminal, "Give the task a terminal");
  settings.declare(arguments, left_out);
  arguments.option("--result", "FILE", result, "Write the log's end record here");
  arguments.flag("--timings", timings, "Show the phases of the start on stderr");
  arguments.flag("--emulate", emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
}

Result<RunPlan> RunPlan::make(Words lead, const RunOptions& options, std::vector<Assignment> assignments,
                              Words command, bool inherits) {
  Spec spec = TRY(make_spec(assignments));
  TRY(settle_setup(spec, assignments, inherits));
  TRY(take_from_environment(spec));
  // A copy's secrets may rest on rules that it inherits.
  if (!inherits && spec.from.empty()) TRY(validate(spec.egress));
  // Report a mistyped path now, before any error about the machine can hide it.
  for (const MountSpec& mount : spec.workspace.mounts) {
    if (!mount.writable) TRY(real_path(mount.host));
  }
  return RunPlan{std::move(lead), options, std::move(assignments), std::move(spec), std::move(command)};
}

Result<Spec> RunPlan::whole_spec() const {
  if (spec.from.empty()) return spec;
  Spec whole =
      TRY(make_spec(TRY(checkpoint::inherit_from(checkpoint::Store(TRY(Home::open())), assignments))));
  take_variables(whole);
  TRY(fill_secrets(whole, secret_values(spec)));
  TRY(validate(whole.egress, true));
  return whole;
}

Words RunPlan::as_words() const {
  Words words = lead;
  std::ranges::move(as_flags(assignments), std::back_inserter(words));
  if (options.interactive) words.emplace_back("--interactive");
  if (options.terminal) words.emplace_back("--tty");
  if (options.timings) words.emplace_back("--timings");
  if (!options.result.empty()) words.push_back("--result=" + options.result);
  words.emplace_back("--");
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

}  // namespace mayfly::cli
