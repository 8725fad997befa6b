// The options that describe a sandbox, for every command that starts one.
#pragma once

#include <map>

#include "lib/policy/settings.h"
#include "lib/policy/spec.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

// The sandbox's settings, from flags, env files and a policy file.
class SettingOptions {
 public:
  // `left_out` are the keys of settings that have no flag in this command.
  void declare(Arguments& arguments, const Words& left_out = {});
  // For a fork or a resume. The help lists only what those can change, but the rest may still be repeated.
  void declare_for_copy(Arguments& arguments);

  // After parsing: the policy's, then the env files', then the flags', so that the last wins. A build gives
  // its context, for which --exclude holds as it does for a mount. `first` go before them all.
  Result<std::vector<Assignment>> assignments(const std::string& context = "",
                                              std::vector<Assignment> first = {}) const;

 private:
  struct FromFiles {
    std::vector<Assignment> policy, variables;
  };
  Result<FromFiles> read_files() const;

  mutable std::optional<FromFiles> from_files_;  // a pipe can be read only once
  std::map<const Setting*, Words> values_;
  std::map<const Setting*, bool> flags_;
  std::string policy_;
  Words env_files_;
};

struct RunOptions {
  void declare(Arguments& arguments, const Words& left_out = {});

  SettingOptions settings;
  bool interactive = false;
  bool terminal = false;
  bool timings = false;
  bool emulate = false;
  std::string result;
};

// A run, fully read and checked.
struct RunPlan {
  static Result<RunPlan> make(Words lead, const RunOptions& options, std::vector<Assignment> assignments,
                              Words command, bool inherits = false);

  // The spec of a run on this machine. For a copy, `spec` has only what was given; this adds what it
  // inherits.
  Result<Spec> whole_spec() const;

  // The words that ask for this run again, without --emulate. Policy and env files are spelt out as
  // flags, since a pipe cannot be read twice.
  Words as_words() const;

  Words lead;  // the command's name and its own options
  const RunOptions& options;
  std::vector<Assignment> assignments;
  Spec spec;
  Words command;
  bool is_server = false;              // it has no command, and reads standard input itself
  std::optional<unsigned> cpu_weight;  // for a step of a tenant's build
};

}  // namespace mayfly::cli
