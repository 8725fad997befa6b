// `mayfly agent` runs a coding agent in a sandbox of the project (inside.h), or on the host with its commands
// in that sandbox (outside.h). All that is particular to one agent is in its profile, a data file that
// docs/agents.md describes.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/locations.h"
#include "lib/policy/settings.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

inline constexpr int profile_version = 1;

// One of the user's settings files. Only the listed keys enter, and `set` is then merged over them.
struct SettingsFile {
  std::string path;
  Words keys;
  Json set;
};

// How an agent is started on the host.
struct Launch {
  Words arguments;
  Json env;
  Json files;  // by their paths in the launch's folder
};

struct OutsideRoute {
  Launch launch;
  Words refused_arguments;
  Launch probe;      // is added to `launch`, to run one turn against a model that Mayfly plays
  Json probe_reply;  // that model's events
};

struct Profile {
  // The user's own, or else one of Mayfly's.
  static Result<Profile> find(const std::string& name);
  static Result<Words> all_names();
  static Result<Profile> parse(const std::string& name, const std::string& file, std::string_view bytes);

  // Where the agent keeps this path of the home folder on this machine.
  std::string on_host(const std::string& path) const;

  std::string name;
  std::string file;
  std::string description;
  std::string program;
  std::string package;
  bool is_standalone = false;
  Words arguments;
  std::vector<Assignment> policy;
  Words keys;  // variables; the first that has a value is the secret
  Words key_hosts;
  Words key_help;
  std::string folder;  // these and the following paths start at the home folder
  std::string folder_variable;
  Words copied;
  std::vector<SettingsFile> settings;
  std::string instructions;
  std::string conversations;
  std::optional<OutsideRoute> outside;
};

// What `{NAME}` stands for in a profile's strings and keys.
using Substitutions = std::map<std::string, std::string>;
std::string substitute(std::string_view text, const Substitutions& values);
Json substitute_json(const Json& value, const Substitutions& values);

// A new private folder among the agent's state. It is removed with this.
class LaunchFolder {
 public:
  static Result<LaunchFolder> create(const Home& home, const Profile& profile);
  LaunchFolder(LaunchFolder&& other) noexcept : path_(std::exchange(other.path_, "")) {}
  ~LaunchFolder();

  const std::string& path() const { return path_; }
  // Makes the folders above the file, too.
  Result<> write(const std::string& name, std::string_view content, mode_t mode = 0600) const;

 private:
  explicit LaunchFolder(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace mayfly::cli
