#include "cli/agent/inside.h"

#include <mutex>

#include "cli/agent/guest_home.h"
#include "cli/agent/program.h"
#include "cli/agent/summary.h"
#include "cli/commands/exec.h"
#include "cli/log/source.h"
#include "cli/project/plan.h"
#include "cli/remote/body.h"
#include "cli/remote/new_sandbox.h"
#include "cli/remote/port_forwards.h"
#include "cli/remote/sandbox_client.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

using Assignments = std::vector<Assignment>;

constexpr const char* program_place = "/opt/mayfly/agent";

// The first of the profile's keys that the user has made a secret, or else that has a value.
Result<std::string> choose_key(const Profile& profile, const Spec& chosen) {
  for (const auto& name : profile.keys) {
    if (std::ranges::count(chosen.plain_secrets, name) + std::ranges::count(chosen.env, name, variable_name) >
        0)
      return with_hint(fail("{} would enter the sandbox", name),
                       "export it, and leave it out of the options");
  }
  for (const auto& name : profile.keys) {
    if (std::ranges::count(chosen.secret_from, name, variable_name) > 0 ||
        std::ranges::count(chosen.egress.secrets, name, &SecretSpec::name) > 0)
      return name;
  }
  const auto found = std::ranges::find_if(
      profile.keys, [](const auto& name) { return environment_variable(name).has_value(); });
  if (found != profile.keys.end()) return *found;
  if (profile.keys.empty()) return "";
  return with_hint(fail("{} has no key: {}", profile.name,
                        profile.key_help.empty() ? "export " + profile.keys[0] : profile.key_help[0]),
                   profile.key_help.size() > 1 ? profile.key_help[1] : "");
}

class Session {
 public:
  explicit Session(const AgentOrder& order) : order_(order), profile_(order.profile), pool_(order.pool) {}

  Result<int> run() {
    ProjectPlan plan =
        TRY(ProjectPlan::make(order_.options, std::bind_front(&Session::profiles_settings, this)));
    TRY(pool_.start_own_if_unnamed(order_.options.emulate));
    Words argv{TRY(add_program(plan))};
    TRY(add_own_settings(plan));
    argv.insert(argv.end(), profile_.arguments.begin(), profile_.arguments.end());
    argv.insert(argv.end(), order_.arguments.begin(), order_.arguments.end());
    TRY(start(plan));
    const auto status = [&]() -> Result<int> {
      TRY(furnish_home(pool_, sandbox_.id,
                       {profile_, spec_, plan.for_command, plan.project.root, key_, secrets_}));
      return converse(argv, plan.for_command);
    }();
    const auto came_back = end(plan.project, status.has_value());
    if (!came_back && !status) report("mayfly", status.error());
    return TRY(came_back) || !status ? status : failure_status;
  }

 private:
  Assignment setting(const char* key, std::string value) const {
    return {&setting_for(key), std::move(value), profile_.file};
  }

  Result<Assignments> profiles_settings(const Assignments& chosen) {
    Assignments all = profile_.policy;
    all.insert(all.end(), chosen.begin(), chosen.end());
    const Spec spec = TRY(apply_assignments(all));
    key_ = TRY(choose_key(profile_, spec));
    Assignments added = profile_.policy;
    if (!TRY(apply_assignments(added)).egress.has_network()) {
      for (const auto& host : profile_.key_hosts) added.push_back(setting("allow_hosts", host));
    }
    if (!key_.empty() && std::ranges::count(spec.egress.secrets, key_, &SecretSpec::name) == 0)
      added.push_back(setting("secrets", fmt::format("{}@{}", key_, join(profile_.key_hosts, ","))));
    return added;
  }

  // Returns the program's path in the guest. A profile with no package may rely on the image for it.
  Result<std::string> add_program(ProjectPlan& plan) const {
    auto program = order_.from_npm ? std::nullopt : AgentProgram::find_installed(profile_);
    if (!program && profile_.package.empty())
      return order_.from_npm ? fail("{} names no package", profile_.file)
                             : Result<std::string>(profile_.program);
    if (!program) program = AgentProgram::find_from_npm(profile_, plan.project.home);
    if (!program) program = TRY(AgentProgram::install(profile_, pool_, plan));
    const std::string place = fmt::format("{}/{}", program_place, profile_.program);
    // It may lie in a folder that git ignores, as nvm's is, and the project's --exclude is not meant for it.
    plan.assignments.insert(plan.assignments.end(),
                            {setting("mounts", MountSpec{program->source, place}.text()),
                             setting("include", place), setting("include", place + "/**")});
    return place + program->inside;
  }

  Result<> add_own_settings(ProjectPlan& plan) const {
    Assignments& all = plan.assignments;
    // Conversations are a live mount, so they are safe even if this process is killed.
    if (!profile_.conversations.empty()) {
      const std::string folder = fmt::format("{}/{}/conversations-{:.16}", plan.project.home.agents(),
                                             profile_.name, file_name(plan.project.state_folder()));
      TRY(make_directories(folder));
      all.push_back(setting("mounts", MountSpec{folder, conversations_place, true}.text()));
      all.push_back(setting("include", conversations_place));
    }
    // The project may be where the user keeps these, behind symlinks.
    Words sources = home_sources(profile_);
    sources.push_back(TRY(real_path(profile_.file)));
    for (const auto& path : sources) {
      if (is_within(path, plan.project.root)) all.push_back(setting("protect", path));
    }
    // A name in mayfly.json is for the project's shared sandbox.
    std::string name = fmt::format("{:.40}-{}", profile_.name, random_hex(2));
    for (const Assignment& one : all) name = one.origin == "--name" ? one.value : name;
    all.push_back(setting("name", name));
    all.push_back(setting("labels", "mayfly.agent=" + profile_.name));
    if (!plan.is_chosen("denial_text")) {
      all.push_back(
          setting("denial_text", fmt::format("Ask the user to run this in another terminal, and then try "
                                             "again: mayfly update {} {{}}",
                                             name)));
    }
    return {};
  }

  Result<> request(const RunPlan& run) {
    Json body = TRY(settings_body(run));
    secrets_.clear();
    for (const Json& value : body.value("secret_values", Json::object())) secrets_.push_back(value);
    for (const auto& name : profile_.keys) secrets_.push_back(environment_variable(name).value_or(""));
    ports_ = TRY(PortForwards::take_from(body, pool_, run.spec));
    spec_ = run.spec;
    sandbox_ = TRY(request_sandbox(pool_, {run.spec, std::move(body), true}));
    ports_.serve(sandbox_.id);
    tell_notes(sandbox_.answer);
    return {};
  }

  // The project's shell, or another agent, may have the ports of mayfly.json already.
  Result<> start(ProjectPlan& plan) {
    const auto attempt = [&] { return plan.start_in(pool_, std::bind_front(&Session::request, this)); };
    auto started = attempt();
    if (started || started.error().field != "ports") return started;
    for (Assignment& one : plan.assignments) {
      if (one.setting != &setting_for("ports") || one.origin == one.setting->flag) continue;
      PortSpec port = TRY(PortSpec::parse(one.value));
      port.host_port = 0;
      one.value = fmt::format("{}:{}", port.host_side(), port.guest_port);
    }
    return attempt();
  }

  Result<int> converse(const Words& argv, const api::ExecSettings& settings) {
    RelayOptions relay = RelayOptions::for_own_streams();
    holds_notes_ = relay.terminal;
    relay.is_last = true;
    relay.take_note = std::bind_front(&Session::take_note, this);
    Json last;
    return exec_in_sandbox(pool_, sandbox_.id, join_fields(relay.command(argv), settings), relay, last);
  }

  // A sandbox's end repeats what its commands were told.
  void take_note(const std::string& line) {
    const std::lock_guard lock(mutex_);
    if (std::ranges::count(notes_, line) > 0) return;
    notes_.push_back(line);
    if (!holds_notes_) tell_user(line);
  }

  // Returns whether all changes went where they should.
  Result<bool> end(const Project& project, bool has_run) {
    const std::string& id = sandbox_.id;
    sandbox_.renewal = {};
    auto last = remove_sandbox(pool_, id);
    // If the sandbox has ended by itself, its last record is the answer to the request that held it.
    if (!last && last.error().kind == ErrorKind::not_found)
      last = sandbox_.hold->read_json({after(std::chrono::seconds(5)), -1});
    for (const auto& line : last ? notes_in(*last) : Words()) take_note(line);
    if (holds_notes_) std::ranges::for_each(notes_, tell_user);
    if (!last)
      return with_hint(Failure(last.error()), fmt::format("`mayfly log {}` tells where its changes are", id));
    if (has_run) summarise(project);
    return Delivery::in(*last).is_success();
  }

  void summarise(const Project& project) const {
    const std::string& id = sandbox_.id;
    LogSource log = LogSource::find_by_id(project.home, id);
    log.pool = &pool_;
    if (!spec_.log.empty()) log = {id, spec_.log};
    SessionSummary summary(project.root);
    const auto read = log.read(FileRecords::without_inputs, [&](const Json& record) {
      if (field_text(record, "sandbox") == id) summary.add(record);
      return Result<>();
    });
    if (!read) return tell_user("cannot sum the session up: " + read.error().message);
    for (const auto& line : summary.lines()) tell_user(line);
    tell_user(fmt::format("`mayfly log {}` has the rest", spec_.log.empty() ? id : shell_quote(spec_.log)));
  }

  const AgentOrder& order_;
  const Profile& profile_;
  PoolClient pool_;
  std::string key_;
  Words secrets_;
  Spec spec_;
  PortForwards ports_;
  NewSandbox sandbox_;
  std::mutex mutex_;
  Words notes_;
  bool holds_notes_ = false;  // until the end, since the agent draws the whole screen
};

}  // namespace

Result<int> run_inside(const AgentOrder& order) { return Session(order).run(); }

}  // namespace mayfly::cli
