// `mayfly agent`: its options, and the list of profiles.

#include <unistd.h>

#include "cli/agent/outside.h"
#include "cli/agent/program.h"
#include "cli/commands/commands.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

constexpr const char* dashes_hint = "the agent's own arguments go after --";

Json describe(const Profile& profile, const Home& home) {
  auto program = AgentProgram::find_installed(profile);
  if (!program) program = AgentProgram::find_from_npm(profile, home);
  Json policy = Json::object();
  for (const Assignment& one : profile.policy) policy[one.setting->key].push_back(one.value);
  Json settings = Json::object();
  for (const SettingsFile& file : profile.settings) settings[file.path] = file.keys;
  return {{"name", profile.name},
          {"description", profile.description},
          {"file", profile.file},
          {"package", profile.package},
          {"installed", program ? Json(program->source) : Json()},
          {"keys", profile.keys},
          {"key_hosts", profile.key_hosts},
          {"policy", policy},
          {"copy", profile.copied},
          {"settings", settings},
          {"outside", profile.outside.has_value()}};
}

std::string as_text(const Json& profile) {
  std::string text = printable(fmt::format("{}: {}", profile["name"].get<std::string>(),
                                           profile["description"].get<std::string>())) +
                     "\n";
  const auto add = [&](const std::string& label, const Json& values, const std::string& prefix = "") {
    Words all;
    for (const Json& value : values) all.push_back(prefix + value.get<std::string>());
    if (!all.empty()) text += printable(fmt::format("  {:12} {}", label, join(all, ", "))) + "\n";
  };
  add("profile", profile["file"]);
  add("program", profile["installed"]);
  if (profile["installed"].is_null() && !profile["package"].get_ref<const std::string&>().empty())
    add("program", profile["package"], "will be installed from npm: ");
  add("key", profile["keys"]);
  add("key is for", profile["key_hosts"]);
  for (const auto& [key, values] : profile["policy"].items()) add(key, values);
  add("copies", profile["copy"], "~/");
  for (const auto& [path, keys] : profile["settings"].items())
    add("copies", fmt::format("{} keys of ~/{}", keys.size(), path));
  return text;
}

Result<int> list_profiles(bool as_json) {
  const Home home = TRY(Home::open());
  Json all = Json::array();
  Words texts;
  int status = 0;
  for (const auto& name : TRY(Profile::all_names())) {
    if (const auto profile = Profile::find(name)) {
      texts.push_back(as_text(all.emplace_back(describe(*profile, home))));
    } else {
      report("mayfly", profile.error());
      status = failure_status;
    }
  }
  TRY(write_all(STDOUT_FILENO, as_json ? dump_json(all) + "\n" : join(texts, "\n")));
  return status;
}

}  // namespace

Result<int> agent_command(const Words& words) {
  Arguments arguments(
      "mayfly agent NAME [OPTIONS] [-- ARGUMENTS...]",
      "Run a coding agent in a new sandbox of the project, with the project's policy and set-up.\n"
      "It gets your instructions and settings and its model's API, but never your key. The defaults\n"
      "are those of `mayfly shell`, and the arguments after -- are the agent's own.",
      "  mayfly agent --list\n"
      "  mayfly agent NAME --allow-host @github:read\n"
      "  mayfly agent NAME -- --help\n");
  AgentOrder order;
  bool outside = false, lists = false, as_json = false;
  arguments.flag("--outside", outside,
                 "Run the agent on this machine, and only its shell commands in a sandbox");
  arguments.flag("--from-npm", order.from_npm, "Use Mayfly's copy of the agent, even if you have your own");
  arguments.flag("--list", lists, "List the agents, and what each is granted");
  arguments.flag("--json", as_json, "Print that list as JSON");
  order.options.settings.declare(arguments, {"from", "entrypoint"});
  arguments.flag("--emulate", order.options.emulate,
                 "Run on an emulated KVM host: slow, and no hardware boundary");
  order.pool.declare(arguments);
  const auto dashes = std::ranges::find(words, "--");
  const auto operands = arguments.parse({words.begin(), dashes}, SIZE_MAX);
  if (!operands) return with_hint(Failure(operands.error()), dashes_hint);
  const Words& names = *operands;
  if (lists && names.empty()) return list_profiles(as_json);
  if (lists || as_json) return fail("--list takes no name, and --json is only for --list");
  if (names.size() != 1)
    return with_hint(fail("name one agent, and put its own arguments after --"),
                     "there are profiles for " + join(TRY(Profile::all_names()), ", "));
  if (outside && order.from_npm)
    return fail("--outside runs your own copy of the agent, so it excludes --from-npm");
  order.profile = TRY(Profile::find(names[0]));
  if (dashes != words.end()) order.arguments.assign(dashes + 1, words.end());
  auto status = outside ? run_outside(order) : run_inside(order);
  // For most agents -p is the prompt.
  if (!status && status.error().field == "ports" && status.error().errnum == 0 && dashes == words.end())
    status.error().hint = dashes_hint;
  return status;
}

}  // namespace mayfly::cli
