#include "cli/remote/body.h"

#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/remote/secret_renewal.h"
#include "lib/api/answers.h"
#include "lib/base/base64.h"
#include "lib/base/files.h"
#include "sandbox/mounts/path_marks.h"
#include "workspace/workspace.h"

namespace mayfly::cli {
namespace {

// A path such as /dev/stdin would mean another file to the pool.
Result<std::string> path_for_pool(const std::string& path) {
  if (auto real = real_path(path)) return real;
  return absolute_path(path);
}

Result<Words> marks_of_paths(Spec spec) {
  Words marks;
  for (const auto& [setting, path] : files_named_by(spec)) {
    // A stream is this process's own, and its path is not sent.
    struct stat status {};
    const bool is_special =
        ::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    if (!path.empty() && !is_special && !path.starts_with("/dev/std"))
      marks.push_back(TRY(mark_path(TRY(path_for_pool(path)))));
  }
  return marks;
}

Words variables_for_pool(const Spec& spec) {
  const auto can_commit = [](const MountSpec& mount) {
    return mount.writable && exists(mount.host + "/.git");
  };
  Words env = std::ranges::any_of(spec.workspace.mounts, can_commit) ? git_identity_variables() : Words();
  for (const auto& entry : spec.env) set_variable(env, entry);
  return env;
}

void encode_strings(Json& value) {
  if (value.is_string()) value = to_base64(value.get_ref<const std::string&>());
  if (value.is_structured()) std::for_each(value.begin(), value.end(), encode_strings);
}

}  // namespace

Result<Json> settings_body(const RunPlan& plan) {
  Json body = Json::object();
  for (const auto& [setting, value, origin] : plan.assignments) {
    Json& field = body[setting->key];
    if (setting->is_flag()) {
      field = value == "true";
    } else {
      (setting->is_list() ? field.emplace_back() : field) =
          TRY(change_path_in(*setting, value, path_for_pool));
    }
  }
  if (const Words marks = TRY(marks_of_paths(plan.spec)); !marks.empty()) body["path_marks"] = marks;
  body["env"] = variables_for_pool(plan.spec);
  for (const auto& [name, value] : secret_values(plan.spec)) body["secret_values"][name] = value;
  for (const auto& [name, value] : TRY(fetch_secrets(plan.spec.secret_from)))
    body["secret_values"][name] = value;
  body.erase("secret_from");
  return Result<Json>(tl::in_place, std::move(body));
}

Result<RunPlan> plan_changes(const RunOptions& options) {
  RunPlan plan = TRY(RunPlan::make({}, options, TRY(options.settings.assignments()), {}, true));
  if (plan.spec.secret_from.empty()) return plan;
  return with_hint(fail("--secret-from is not for `fork` or `resume`"),
                   "`mayfly update --secret` renews a value");
}

std::string encode_body(Json body) {
  encode_strings(body);
  body["encoding"] = "base64";
  return dump_json(body);
}

}  // namespace mayfly::cli
