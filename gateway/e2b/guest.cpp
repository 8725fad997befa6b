#include "gateway/e2b/guest.h"

#include "lib/base/text.h"

namespace mayfly::gateway::e2b {

// As in E2B's own images, `user` may install programs and packages in /usr/local.
const char* const account_script = R"sh(name=${1:-user}
grep -q "^$name:" /etc/passwd && exit
set -e
id=1000
while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
echo "$name:x:$id:$id::/home/$name:/bin/bash" >>/etc/passwd
echo "$name:x:$id:" >>/etc/group
[ ! -e /etc/shadow ] || echo "$name:*:::::::" >>/etc/shadow
mkdir -p "/home/$name"
chown "$id:$id" "/home/$name"
[ "$name" = user ] || exit 0
[ ! -d /etc/sudoers.d ] || echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chown "$id:$id" /usr/local /usr/local/* /usr/local/lib/python3*/*-packages /usr/local/lib/node_modules 2>/dev/null || :)sh";

Result<api::Request> Guest::open(const api::Target& target, const Json& body) const {
  api::Request request = TRY(pool.open(target, body.is_null() ? "" : dump_json(body)));
  TRY(request.read_head());
  return request;
}

Result<Json> Guest::ask(const api::Target& target, const Json& body) const {
  return TRY(open(target, body)).read_json();
}

Result<api::SandboxInfo> Guest::inspect() const {
  return api::read<api::SandboxInfo>(pool.call(api::inspect_sandbox(id)));
}

Result<std::string> Guest::run_script(const char* script) const {
  const api::Command command{.command = {"/bin/sh", "-c", script}, .max_buffer = api::Amount{"4K"}};
  const Json done =
      TRY(ask(api::exec_command(id),
              join_fields(command, api::ExecSettings{.user = "root", .timeout = api::Amount{"1m"}})));
  const auto ending = TRY(api::read<api::Ending>(done));
  const auto output = TRY(api::read<api::Output>(done));
  if (ending.exit_code == 0) return output.stdout;
  return fail(ErrorKind::invalid, "{}{}{}", trim(output.stderr), ending.error.value_or(""),
              join(output.notes, "; "));
}

Result<> Guest::take_defaults() {
  api::Texts labels = TRY(inspect()).labels;
  if (labels.contains(user_label)) user = labels[user_label];
  workdir = labels[workdir_label];
  return {};
}

std::string Guest::resolve(std::string_view path) const {
  if (path.starts_with('/')) return std::string(path);
  const std::string home = home_of(user);
  const std::string& start = workdir.empty() || path == "~" || path.starts_with("~/") ? home : workdir;
  if (path.starts_with("~/") || path.starts_with("./")) path.remove_prefix(2);
  return path.empty() || path == "~" || path == "." ? start : fmt::format("{}/{}", start, path);
}

bool Guest::is_gone(const Error& error) const {
  if (!error.field.empty() || error.kind == ErrorKind::invalid || error.errnum != 0) return false;
  const auto sandbox = inspect();
  if (!sandbox) return sandbox.error().kind == ErrorKind::not_found;
  return sandbox->state == "paused" || sandbox->state == "ending";
}

Result<> Guest::answer_gone() const { return answer_error(client, {"The sandbox was not found"}, 502); }

std::vector<std::string> as_variables(const std::map<std::string, std::string>& values) {
  std::vector<std::string> variables;
  variables.reserve(values.size());
  for (const auto& [name, value] : values) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

std::string note_in(const Json& event) {
  if (api::kind_of(event) == "dropped")
    return fmt::format("mayfly: {} bytes of output were dropped here\n",
                       event.get<api::DroppedEvent>().bytes);
  if (api::kind_of(event) != "note") return "";
  const std::string text = event.get<api::NoteEvent>().text;
  const bool names_flag = text.find("--allow-") != std::string::npos;
  return fmt::format(
      "mayfly: {}{}\n", printable(text),
      names_flag ? " (in E2B's API that is network.allowOut, within what the gateway's operator allows)"
                 : "");
}

Result<api::Ending> check_exit(const Json& event) {
  if (event.is_null()) return fail(ErrorKind::unavailable, "the pool hung up before the command had ended");
  api::Ending ending = TRY(api::read<api::Ending>(event));
  const std::string& reason = ending.reason;
  if (reason == "timeout") return fail(ErrorKind::timed_out, "the command ran out of time");
  if (reason == "exit" || reason == "signal" || reason == "memory") return ending;
  return fail(ErrorKind::unavailable, "{}", ending.error.value_or("the command was cut off: " + reason));
}

}  // namespace mayfly::gateway::e2b
