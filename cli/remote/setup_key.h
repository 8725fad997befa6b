// What a set-up's checkpoint was made from, as its name says it.
#pragma once

#include "cli/remote/new_sandbox.h"

namespace mayfly::cli {

inline constexpr std::string_view setup_prefix = "mayfly-setup-";

struct SetupKey {
  // `order` is the one for the sandbox in which the set-up runs. This reads the inputs.
  static Result<SetupKey> of(const SetupSpec& setup, const SandboxOrder& order);

  // A checkpoint replaces the others whose names start like this.
  std::string family() const { return fmt::format("{}{}-", setup_prefix, settings); }
  std::string name() const { return family() + version; }

  std::string settings;  // 12 hex digits, for the mounts and whatever else the guest builds on
  std::string version;   // for the text, the inputs and Mayfly's release
  Words unmatched;       // the globs that name no file
};

}  // namespace mayfly::cli
