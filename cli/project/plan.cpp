#include "cli/project/plan.h"

#include <algorithm>
#include <set>

#include "cli/project/policy_file.h"
#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"

namespace mayfly::cli {
namespace {

using Assignments = std::vector<Assignment>;

constexpr const char* default_origin = "the project";

bool sets(const Assignment& one, std::string_view key) { return one.setting->key == key; }

Assignments defaults_for(const Project& project) {
  const std::initializer_list<std::pair<const char*, std::string>> values{
      {"image", "dev"},
      {"mounts", MountSpec{project.root, project.root, true}.text()},
      {"workdir", project.root},
      {"live", "true"},
      {"skip_ignored", "true"},
      {"idle_timeout", "30m"},
      {"labels", "mayfly.project=" + printable(project.root)}};
  Assignments defaults;
  for (const auto& [key, value] : values) defaults.push_back({&setting_for(key), value, default_origin});
  return defaults;
}

// The file's globs are added last, because an option's are also read as paths from the current folder.
Result<Assignments> combine(const Project& project, const ProjectFile& file, const SettingOptions& options) {
  Assignments first = defaults_for(project);
  Assignments excludes;
  for (const Assignment& one : file.assignments) (sets(one, "exclude") ? excludes : first).push_back(one);
  Assignments all = TRY(options.assignments("", std::move(first)));
  all.insert(all.end(), excludes.begin(), excludes.end());
  return all;
}

// It is the same from every folder of the project.
std::string hash_of(const ProjectPlan& plan) {
  Sha256 hash;
  if (plan.options.emulate) hash.update("emulate");
  for (Assignment one : plan.assignments) {
    resolve_host_path(one, plan.project.current_folder);
    hash.update(sha256(fmt::format("{}={}", one.setting->key, one.value)));
  }
  return hash.finish();
}

}  // namespace

bool ProjectTerms::are_met_by(const ProjectTerms& running) const {
  const auto has_it = [&](const std::string& secret) {
    return std::ranges::count(running.secrets, secret) > 0;
  };
  return file == running.file && (options.empty() || options == running.options) &&
         std::ranges::all_of(secrets, has_it);
}

Result<ProjectPlan> ProjectPlan::make(const RunOptions& options, const AddSettings& add_settings) {
  ProjectPlan plan{.project = TRY(Project::find()), .options = options};
  const Project& project = plan.project;
  TRY(project.check_mountable());
  const ProjectFile file = TRY(ProjectFile::read_trusted(project));
  const Assignments without_options = TRY(combine(project, file, SettingOptions()));
  plan.assignments = TRY(combine(project, file, options.settings));
  if (add_settings) {
    const Assignments added = TRY(add_settings(plan.assignments));
    const auto is_default = [](const Assignment& one) { return one.origin == default_origin; };
    plan.assignments.insert(std::ranges::find_if_not(plan.assignments, is_default), added.begin(),
                            added.end());
  }
  TRY(check_fit_for_project(plan.assignments));

  const Spec spec = TRY(RunPlan::make({}, options, plan.assignments, {})).spec;
  plan.for_command = {.env = spec.env,
                      .workdir = plan.is_chosen("workdir") ? spec.workdir : project.current_folder};
  const auto is_option = [&](const Assignment& one) {
    return std::ranges::none_of(without_options, [&](const Assignment& other) {
      return one.origin == other.origin && one.value == other.value;
    });
  };
  std::erase_if(plan.assignments, [&](const Assignment& one) {
    return (sets(one, "env") || sets(one, "workdir")) && is_option(one);
  });

  std::set<std::string> flags;
  for (const Assignment& one : plan.assignments) {
    if (is_option(one)) flags.insert(one.setting->flag);
  }
  if (options.emulate) flags.insert("--emulate");
  plan.terms = {.file = file.fingerprint,
                .options = flags.empty() ? "" : hash_of(plan),
                .flags = {flags.begin(), flags.end()}};
  // The terms are stored. These digits show that a value has changed, and are too few to confirm a guess.
  for (const auto& [name, value] : secret_values(spec))
    plan.terms.secrets.push_back(fmt::format("{}={:.5}", name, sha256(value)));
  return plan;
}

bool ProjectPlan::is_chosen(std::string_view key) const {
  return std::ranges::any_of(
      assignments, [&](const Assignment& one) { return sets(one, key) && one.origin != default_origin; });
}

Result<RunPlan> ProjectPlan::for_pool(const PoolClient& pool) const {
  const auto suggested = pool.call(api::suggest_limits());
  // A pool of an earlier release suggests nothing, and its own defaults hold.
  if (!suggested && suggested.error().kind != ErrorKind::not_found) return Failure(suggested.error());
  const Json limits = suggested.value_or(Json::object());
  JsonObject reader(limits, "the pool's suggested limits");
  Assignments all = read_settings(reader, [](const Setting& setting) { return setting.is_limit(); });
  TRY(reader.status());
  all.insert(all.end(), assignments.begin(), assignments.end());
  return RunPlan::make({}, options, std::move(all), {});
}

Result<> ProjectPlan::start_in(const PoolClient& pool,
                               const std::function<Result<>(const RunPlan&)>& start) const {
  RunPlan run = TRY(for_pool(pool));
  auto started = start(run);
  if (started || started.error().field != "image" || started.error().kind != ErrorKind::past_ceiling ||
      is_chosen("image"))
    return started;
  tell_user("this pool does not allow the image dev, so the sandbox has the default image");
  run.assignments.push_back({&setting_for("image"), Spec().image, "--image"});
  run.spec.image = Spec().image;
  return start(run);
}

Result<RunPlan> ProjectPlan::only_secrets() const {
  Assignments secrets = assignments;
  std::erase_if(secrets, [](const Assignment& one) {
    return !sets(one, "secrets") && !sets(one, "secrets_plain") && !sets(one, "secret_from") &&
           !sets(one, "upstream_proxy");
  });
  return RunPlan::make({}, options, std::move(secrets), {}, true);
}

}  // namespace mayfly::cli
