// The pool's request bodies and queries, which hold a whole policy. No path in a request is opened.
#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "lib/base/base64.h"
#include "lib/base/json.h"
#include "pool/server/requests.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace pool;

enum Request : std::uint8_t { run_body, exec_body, small_bodies, query, request_count };

// A refusal is the client's fault, and can be sent to it as JSON.
template <typename T>
bool is_accepted(const Result<T>& request) {
  EXPECT(request || (request.error().kind == ErrorKind::invalid &&
                     parse_json(api::error_response(request.error()).body)));
  return request.has_value();
}

// A NUL would end the text early where it becomes a path or an argument.
void check_texts(const std::vector<std::string>& texts) {
  for (const std::string& text : texts) EXPECT(text.find('\0') == std::string::npos);
}

// A bare name would be filled in from the pool's own environment.
void check_variables(const std::vector<std::string>& entries) {
  check_texts(entries);
  for (const std::string& entry : entries) EXPECT(entry.find('=') != std::string::npos && entry[0] != '=');
}

void check_spec(const Spec& spec) {
  const Limits& limits = spec.limits;
  EXPECT(limits.cpus > 0 && limits.cpus <= 32 && limits.pids > 0 && limits.timeout > Duration(0));
  EXPECT(limits.memory >= 64 * MiB && limits.memory % MiB == 0 && limits.disk >= 8 * MiB);
  EXPECT(after(limits.timeout) > Clock::now() - std::chrono::hours(1));
  check_variables(spec.env);
  check_variables(spec.plain_secrets);
  check_texts({spec.image, spec.workdir, spec.user, spec.prewarm, spec.log, spec.workspace.changes_to});
  for (const MountSpec& mount : spec.workspace.mounts) check_texts({mount.host, mount.guest});
}

}  // namespace

void run(Input input) {
  const int kind = input.byte() % request_count;
  const std::string_view text = input.rest();
  if (kind == run_body) {
    const auto request =
        parse_run_request(text, {.checkpoints = checkpoint::Store(Home{.data = "/dev/null"})});
    if (!request && request.error().kind == ErrorKind::not_found) return;  // it names a checkpoint
    if (!is_accepted(request)) return;
    check_spec(request->spec);
    check_texts(request->command.exec.argv);
  } else if (kind == exec_body) {
    const auto request = parse_exec_request(text);
    if (!is_accepted(request)) return;
    check_texts(request->exec.argv);
    check_variables(request->exec.env);
  } else if (kind == small_bodies) {
    is_accepted(parse_signal_request(text));
    is_accepted(parse_sync_request(text));
    is_accepted(parse_resize_request(text));
    is_accepted(parse_port_request(text));
    is_accepted(parse_code_request(text));
    if (const auto move = parse_fs_request(agent::FileAction::move, text); is_accepted(move))
      check_texts({move->path, move->target});
    if (const auto change = parse_update_request(text); is_accepted(change))
      (void)change->rules.applied_to({.allow_hosts = {"@internet"}});
  } else {
    is_accepted(parse_switch_query(text, "discard"));
    is_accepted(parse_attach_query(text));
    is_accepted(parse_label_query(text));
    is_accepted(parse_logs_query(text));
    is_accepted(parse_fs_query(agent::FileAction::list, text));
    const auto file = parse_file_query(text);
    if (!is_accepted(file)) return;
    EXPECT(file->mode <= 0777);
    check_texts({file->path});
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const std::string fields : {
           R"("version":1,"image":"a:b","user":"1:1","entrypoint":"","workdir":"/w","cold":true,"log":"l")",
           R"("cpus":0.5,"memory":"1.5G","disk":"64MiB","pids":9,"timeout":"1h30m","max_output":100)",
           R"("mounts":["/a:/b:rw","c:/d"],"exclude":["*.o"],"include":".env","changes_to":"/c")",
           R"("env":{"A":"b","N":1},"secrets_plain":["P"],"secret_values":{"P":"v"},"prewarm":"true")",
           R"("allow_hosts":["@pypi","example.com"],"secrets":["T@example.com"],"secret_values":{"T":"v"})",
           R"("allow_private":["10.0.0.0/8"],"ca_files":["c"],"upstream_proxy":"http://p:1","env":["T=1"])",
           R"("name":"a","labels":{"k":1},"ports":["[::1]:1:2"],"sync_every":"1s","deny_hosts":["*"])",
           R"("synthetic_range":"198.18.0.0/24","secrets":"T@a.example","env":["U=1"],"memory":1)",
           R"("stdin_base64":"AAE=","max_buffer":"1M","terminal":{"rows":1,"columns":2},"discard":true)",
       }) {
    all.push_back(pack(run_body) + R"({"command":["sh"],)" + fields + "}");
  }
  all.insert(
      all.end(),
      {
          pack(exec_body) +
              R"({"command":["a"],"env":["A=b"],"timeout":1.5,"stream":true,"stdin_open":true})",
          pack(exec_body) + R"({"encoding":"base64","command":[")" + to_base64("\xff") +
              R"("],"stdin":"AA=="})",
          pack(small_bodies) + R"({"signal":9})",
          pack(small_bodies) + R"({"rows":24,"columns":80})",
          pack(query) + "path=%2Fa+b&mode=644",
          pack(small_bodies) + R"({"timeout":"1m","allow_hosts":["@npm"],"deny_hosts":["*.a.test:1"]})",
          pack(small_bodies) + R"({"guest_port":80,"address":"::1"})",
          pack(small_bodies) + R"({"code":"1","context":"a"})",
          pack(small_bodies) + R"({"path":"a","target":"b"})",
          pack(query) + "from=1&follow=false",
          pack(query) + "discard=true",
      });
  return all;
}

}  // namespace mayfly::fuzz
