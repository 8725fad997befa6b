// What a project's sandbox is asked to be: the defaults, then the mayfly.json, then the options.
#pragma once

#include "cli/project/project.h"
#include "cli/remote/client.h"
#include "cli/run_options.h"
#include "lib/api/requests.h"

namespace mayfly::cli {

// Enough of a sandbox's settings to tell whether a later command may use that sandbox.
struct ProjectTerms {
  // A command with no options takes the sandbox whatever options that was started with.
  bool are_met_by(const ProjectTerms& running) const;

  std::string file;     // the fingerprint of the mayfly.json
  std::string options;  // a hash of the settings; empty if no option adds to those of the file
  Words flags;          // the names of those options
  Words secrets;        // for each, its name and a few digits of its value's hash
};
MAYFLY_FIELDS(ProjectTerms, file, options, flags, secrets)
using mayfly::from_json;
using mayfly::to_json;

struct ProjectPlan {
  // Is given the settings so far, and returns more, over which the mayfly.json and the options win.
  using AddSettings = std::function<Result<std::vector<Assignment>>(const std::vector<Assignment>&)>;

  // Fails unless the project's mayfly.json is trusted. `options` must outlive the plan.
  static Result<ProjectPlan> make(const RunOptions& options, const AddSettings& add_settings = {});

  // For a new sandbox, with the limits that this pool suggests wherever none was chosen.
  Result<RunPlan> for_pool(const PoolClient& pool) const;
  // Calls `start` with that. If the pool does not allow the image dev, it calls it again with the default
  // one.
  Result<> start_in(const PoolClient& pool, const std::function<Result<>(const RunPlan&)>& start) const;
  // For a resume, which needs the secrets' values again.
  Result<RunPlan> only_secrets() const;
  // Whether the user gave this setting, in the file or as an option.
  bool is_chosen(std::string_view key) const;

  Project project;
  const RunOptions& options;
  std::vector<Assignment> assignments;  // for the sandbox
  api::ExecSettings for_command;        // the options -e and -w hold for one command only
  ProjectTerms terms;
};

}  // namespace mayfly::cli
