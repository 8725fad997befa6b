#include "cli/agent/profile.h"

#include <algorithm>
#include <set>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"

namespace mayfly::cli {
namespace {

constexpr std::string_view extension = ".json";

// The user's own come first.
Result<Words> profile_folders() {
  Words folders{TRY(Install::find()).file("agents")};
  if (const auto own = configuration_folder()) folders.insert(folders.begin(), *own + "/agents");
  return folders;
}

void check_path(JsonObject& object, const std::string& key, const std::string& path) {
  const auto is_odd = [](std::string_view name) {
    return name.empty() || name == "." || name == ".." || name == "~";
  };
  if (std::ranges::any_of(split(path, '/'), is_odd))
    object.refuse(key, fmt::format("'{}' is not a plain relative path, such as .agent/skills", path));
}

std::string read_path(JsonObject& object, const std::string& key) {
  const auto path = object.text(key);
  if (path) check_path(object, key, *path);
  return path.value_or("");
}

Json read_object(JsonObject& object, const std::string& key) {
  const Json* value = object.find(key);
  if (value != nullptr && !value->is_object()) object.refuse(key, "expected an object");
  return value != nullptr && value->is_object() ? *value : Json::object();
}

Launch read_launch(JsonObject& object) {
  Launch launch{object.texts("arguments"), read_object(object, "env"), read_object(object, "files")};
  if (!std::ranges::all_of(launch.env, &Json::is_string)) object.refuse("env", "expected only strings");
  for (const auto& file : launch.files.items()) check_path(object, "files", file.key());
  return launch;
}

Result<OutsideRoute> read_outside(const Json& value) {
  JsonObject object(value, "outside");
  object.require({"probe"});
  OutsideRoute route{read_launch(object), object.texts("refused_arguments")};
  const Json probe_value = read_object(object, "probe");
  TRY(object.finish());
  JsonObject probe(probe_value, "outside.probe");
  probe.require({"reply"});
  route.probe = read_launch(probe);
  for (const Json* event : probe.array("reply")) route.probe_reply.push_back(*event);
  TRY(probe.finish());
  return route;
}

Result<SettingsFile> read_settings_file(const Json& value) {
  JsonObject object(value, "settings");
  object.require({"path"});
  SettingsFile file{read_path(object, "path"), object.texts("keys"), read_object(object, "set")};
  if (!file.path.ends_with(".json") && !file.path.ends_with(".toml"))
    object.refuse("path", "expected a name that ends in .json or .toml");
  TRY(object.finish());
  return file;
}

Result<> read_profile(const Json& value, Profile& profile) {
  JsonObject object(value);
  object.require({"version", "program"});
  object.integer("version", profile_version, profile_version);
  profile.description = object.text("description").value_or("");
  profile.program = object.text("program").value_or("");
  if (!check_name(profile.program)) object.refuse("program", "expected a name that is looked up in PATH");
  profile.package = object.text("package").value_or("");
  profile.is_standalone = object.boolean("standalone").value_or(false);
  profile.arguments = object.texts("arguments");
  profile.keys = object.texts("keys");
  profile.key_hosts = object.texts("key_hosts");
  if (profile.keys.empty() != profile.key_hosts.empty()) object.refuse("keys", "this goes with key_hosts");
  profile.key_help = object.texts("key_help");
  profile.folder = read_path(object, "folder");
  profile.folder_variable = object.text("folder_variable").value_or("");
  profile.copied = object.texts("copy");
  for (const auto& path : profile.copied) check_path(object, "copy", path);
  for (const Json* file : object.array("settings"))
    profile.settings.push_back(TRY(read_settings_file(*file)));
  profile.instructions = read_path(object, "instructions");
  profile.conversations = read_path(object, "conversations");
  if (const Json* outside = object.find("outside")) profile.outside = TRY(read_outside(*outside));
  const Json policy_value = read_object(object, "policy");
  TRY(object.finish());
  JsonObject policy(policy_value, "policy");
  profile.policy = read_policy(policy, profile.file + ": policy.");
  return policy.finish();
}

}  // namespace

Result<Profile> Profile::parse(const std::string& name, const std::string& file, std::string_view bytes) {
  Profile profile{.name = name, .file = file};
  const auto read = parse_json(decode_text_file(bytes)).and_then([&](const Json& value) {
    return read_profile(value, profile);
  });
  if (!read) return in_context(file, read.error());
  return profile;
}

Result<Words> Profile::all_names() {
  std::set<std::string> names;
  for (const auto& folder : TRY(profile_folders())) {
    for (const auto& file : names_in(folder)) {
      if (!file.ends_with(extension)) continue;
      if (std::string name = file.substr(0, file.size() - extension.size()); check_name(name))
        names.insert(std::move(name));
    }
  }
  return Words(names.begin(), names.end());
}

Result<Profile> Profile::find(const std::string& name) {
  for (const auto& folder : check_name(name) ? TRY(profile_folders()) : Words()) {
    const std::string file = fmt::format("{}/{}{}", folder, name, extension);
    if (exists(file)) return parse(name, file, TRY(read_file(file)));
  }
  return with_hint(fail("no agent is called '{}'", name),
                   "there are profiles for " + join(TRY(all_names()), ", "));
}

std::string Profile::on_host(const std::string& path) const {
  const auto moved = environment_variable(folder_variable);
  if (moved && path.starts_with(folder + "/")) return *moved + path.substr(folder.size());
  return fmt::format("{}/{}", environment_variable("HOME").value_or("/nonexistent"), path);
}

// One pass, so that a value is never read as a name.
std::string substitute(std::string_view text, const Substitutions& values) {
  std::string result;
  while (!text.empty()) {
    const std::size_t end = text.starts_with('{') ? text.find('}') : std::string_view::npos;
    const auto found =
        end == std::string_view::npos ? values.end() : values.find(std::string(text.substr(1, end - 1)));
    result += found == values.end() ? text.substr(0, 1) : found->second;
    text.remove_prefix(found == values.end() ? 1 : end + 1);
  }
  return result;
}

Json substitute_json(const Json& value, const Substitutions& values) {
  if (value.is_string()) return substitute(value.get_ref<const std::string&>(), values);
  if (!value.is_structured()) return value;
  Json result = value.is_array() ? Json::array() : Json::object();
  for (const auto& [key, member] : value.items())
    (value.is_array() ? result.emplace_back() : result[substitute(key, values)]) =
        substitute_json(member, values);
  return result;
}

Result<LaunchFolder> LaunchFolder::create(const Home& home, const Profile& profile) {
  LaunchFolder folder(fmt::format("{}/{}/launch-{}", home.agents(), profile.name, random_hex(6)));
  TRY(make_directories(folder.path_));
  return folder;
}

LaunchFolder::~LaunchFolder() {
  if (!path_.empty()) (void)remove_tree(path_);
}

Result<> LaunchFolder::write(const std::string& name, std::string_view content, mode_t mode) const {
  const std::string file = fmt::format("{}/{}", path_, name);
  TRY(make_directories(parent_path(file)));
  return write_file(file, content, mode);
}

}  // namespace mayfly::cli
