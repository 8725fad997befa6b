#include "cli/agent/outside.h"

#include <poll.h>
#include <unistd.h>

#include "cli/project/plan.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "sandbox/build_policy.h"

namespace mayfly::cli {
namespace {

std::string as_shell_text(Words words) {
  for (std::string& word : words) word = shell_quote(word);
  return join(words, " ");
}

std::string text_of(const Json& content) {
  if (content.is_object()) return dump_json(content);
  std::string text;
  for (const Json& line : content)
    text += (line.is_string() ? line.get<std::string>() : dump_json(line)) + "\n";
  return text;
}

Result<> check_arguments(const OutsideRoute& route, const Words& arguments) {
  for (const auto& argument : arguments) {
    for (const auto& refused : route.refused_arguments) {
      // A letter's value may follow it at once.
      if (variable_name(argument) == refused || (refused.size() == 2 && argument.starts_with(refused)))
        return fail("--outside refuses the agent's {}, which could send its commands elsewhere", refused);
    }
  }
  return {};
}

// Each command repeats the options, so a sandbox that takes the place of an idle one has them too.
Result<std::string> shell_text_for(const AgentOrder& order) {
  Words words{TRY(real_path("/proc/self/exe")), agent_shell_name, std::to_string(::getpid())};
  std::ranges::move(as_flags(TRY(order.options.settings.assignments())), std::back_inserter(words));
  if (order.options.emulate) words.emplace_back("--emulate");
  if (!order.pool.address().empty()) words.push_back("--pool=" + order.pool.address());
  return fmt::format(R"(exec {} -- "$@")", as_shell_text(words));
}

// The terminal sends its own signals to the agent as well.
Result<int> run_in_foreground(const Words& argv) {
  const Signals signals = TRY(Signals::hold({SIGINT, SIGQUIT, SIGTERM, SIGHUP}));
  Process agent = TRY(Process::spawn({.argv = argv, .fds = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}}));
  while (!wait_for(agent.exit_event(), POLLIN, {no_deadline, signals.fd()})) {
    const auto signal = signals.take();
    if (signal && signal->ssi_code != SI_KERNEL) agent.signal(static_cast<int>(signal->ssi_signo));
  }
  return agent.wait();
}

}  // namespace

Result<Words> prepare_launch(const LaunchFolder& folder, const std::string& program, const Launch& launch,
                             const std::string& shell_text, Substitutions values) {
  values.insert(
      {{"launch", folder.path()}, {"path", environment_variable("PATH").value_or("/usr/bin:/bin")}});
  const std::string mayfly_path = TRY(real_path("/proc/self/exe"));
  const std::string tool =
      as_shell_text({"exec", mayfly_path, agent_tool_name, folder.path() + "/mayfly-sh"});
  TRY(folder.write("mayfly-sh", fmt::format("#!/bin/sh\n{}\n", shell_text), S_IRWXU));
  TRY(folder.write("mayfly-mcp", fmt::format("#!/bin/sh\n{}\n", tool), S_IRWXU));
  for (const auto& [name, content] : launch.files.items())
    TRY(folder.write(name, text_of(substitute_json(content, values)), S_IRWXU));
  Words words;
  for (const auto& [name, value] : launch.env.items())
    words.push_back(fmt::format("{}={}", name, substitute(value.get<std::string>(), values)));
  words.push_back(program);
  for (const auto& argument : launch.arguments) words.push_back(substitute(argument, values));
  return words;
}

Result<int> run_outside(const AgentOrder& order) {
  const Profile& profile = order.profile;
  if (!profile.outside) return fail("{} has no way to send the agent's commands to a sandbox", profile.file);
  TRY(check_arguments(*profile.outside, order.arguments));
  const ProjectPlan plan = TRY(ProjectPlan::make(order.options));
  const WorkspaceSpec workspace = TRY(make_spec(plan.assignments)).workspace;
  if (!workspace.live || workspace.discard || !workspace.changes_to.empty())
    return fail(
        "with --outside the agent edits your own files, so its commands need a live mount that writes to "
        "them");
  const auto program = find_program(profile.program);
  if (!program)
    return fail("--outside runs your own copy of the agent, and `{}` is not on your PATH", profile.program);
  if (is_within(TRY(real_path(*program)), plan.project.root) ||
      is_within(TRY(real_path(parent_path(*program))), plan.project.root))
    return fail("{} is in the project, so a task may have changed it", *program);

  const LaunchFolder folder = TRY(LaunchFolder::create(plan.project.home, profile));
  Words argv = TRY(prepare_launch(folder, *program, profile.outside->launch, TRY(shell_text_for(order))));
  argv.insert(argv.begin(), "env");
  argv.insert(argv.end(), order.arguments.begin(), order.arguments.end());
  TRY(probe_route(profile, *program, plan.project.home));
  // The user sees the set-up, and any failure, before the agent takes the screen.
  Process first = TRY(Process::spawn({.argv = {folder.path() + "/mayfly-sh", "-c", ":"}}));
  if (TRY(first.wait()) != 0) return failure_status;
  tell_user(
      fmt::format("{}'s shell commands run in the project's sandbox. Its file tools and the rest of it are "
                  "not sandboxed: they can read and change all that you can",
                  profile.name));
  return run_in_foreground(argv);
}

}  // namespace mayfly::cli
