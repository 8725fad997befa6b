#include "cli/remote/client.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/project/sandbox_record.h"
#include "lib/base/failpoint.h"
#include "lib/base/process.h"
#include "lib/base/sha256.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "sandbox/checkpoint/description.h"

namespace mayfly::cli {
namespace {

constexpr const char* pool_variable = "MAYFLY_POOL";

// A tenant's default hosts are for clients that cannot name any. The CLI sends an empty list, so that a
// command with no --allow-host still has no network.
Result<std::string> policy_for_gateway(std::string_view body) {
  Json policy = TRY(parse_json(body));
  policy.erase("path_marks");
  if (!policy.contains("allow_hosts")) policy["allow_hosts"] = Json::array();
  return dump_json(policy);
}

// Paused sandboxes are in the state folder, where they can be seen while no pool runs.
Result<Json> list_own_sandboxes(const api::Target& list, const WaitLimit& limit) {
  std::vector<api::SandboxInfo> all;
  const auto add = [&](const api::SandboxInfo& one) {
    if (std::ranges::count(all, one.id, &api::SandboxInfo::id) == 0) all.push_back(one);
  };
  for (const OwnPool& pool : TRY(OwnPool::running()))
    std::ranges::for_each(TRY(api::read<api::SandboxList>(PoolClient(pool).call(list, "", limit))).sandboxes,
                          add);
  Words labels;
  for (const auto& [name, value] : TRY(split_query(list.query))) labels.push_back(value);
  for (const auto& paused : checkpoint::Store(TRY(Home::open())).list(checkpoint::Kind::paused)) {
    if (const auto one = checkpoint::describe_paused(paused); api::has_labels(one, labels)) add(one);
  }
  std::ranges::stable_sort(all, {}, &api::SandboxInfo::started_ms);
  return Result<Json>(tl::in_place, api::SandboxList{std::move(all)});
}

}  // namespace

PoolClient::PoolClient() : path_(environment_variable(pool_variable).value_or("")) {}

void PoolClient::declare(Arguments& arguments) {
  arguments.option("--pool", "SOCKET|URL", path_, "Use this pool or gateway (default: $MAYFLY_POOL)");
}

Result<bool> PoolClient::is_chosen(bool emulate) const {
  // Unset the variable, so that --pool '' still holds if this command starts itself again.
  if (path_.empty()) ::unsetenv(pool_variable);
  if (path_.empty() || !emulate) return !path_.empty();
  return with_hint(fail("--emulate cannot be used with the pool at {}", path_),
                   "pass --pool '', or run the pool and its clients inside `mayfly emulate`");
}

Result<> PoolClient::start_own_if_unnamed(bool emulate) {
  if (!own_ && !TRY(is_chosen(emulate))) *this = PoolClient(TRY(OwnPool::start(emulate)));
  return {};
}

Result<PoolClient> PoolClient::for_sandbox(const std::string& sandbox) const {
  if (!path_.empty()) return *this;
  return PoolClient(TRY(OwnPool::find(sandbox == "." ? TRY(project_sandbox_id("")) : sandbox)));
}

// The user's emulated pool has another port and another key each time that it starts.
std::string PoolClient::identity() const {
  return sha256(own_ ? own_tenant : path_ + "\n" + environment_variable("MAYFLY_KEY").value_or(""));
}

Result<std::unique_ptr<ByteStream>> PoolClient::connect_here(std::vector<HttpField>& fields) const {
  const std::string start_one =
      "start one with `mayfly-pool --socket PATH` or `mayfly serve`, and name it with --pool or MAYFLY_POOL";
  if (path_.empty()) return with_hint(fail("this command needs a pool"), start_one);
  auto socket = connect_unix(path_);
  if (!socket) return with_hint(in_context("the pool", socket.error()), start_one);
  // A request may carry secrets, so it must not go to a socket that another user has put there.
  if (!peer_is_same_user(socket->get())) return fail("the pool at {} is another user's", path_);
  fields = {{"Host", "localhost"}};
  return std::make_unique<ByteStream>(std::move(*socket));
}

Result<std::unique_ptr<ByteStream>> PoolClient::connect_to_gateway(std::vector<HttpField>& fields) const {
  const auto url = GatewayUrl::parse(path_);
  if (!url) return in_context("the pool's URL", url.error());
  const std::string key(trim(own_ ? own_->key : environment_variable("MAYFLY_KEY").value_or("")));
  if (key.empty()) return with_hint(fail("the pool at {} needs a key", path_), "set MAYFLY_KEY");
  if (std::ranges::any_of(key, [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; }))
    return fail("MAYFLY_KEY holds a space or a control character");
  auto stream = dial(*url);
  if (!stream) return in_context("cannot connect to " + path_, stream.error());
  fields = {{"Host", url->server.text()}, {"Authorization", "Bearer " + key}};
  return stream;
}

Result<api::Request> PoolClient::send(const api::Target& target, std::optional<std::string_view> body) const {
  if (target.id == ".") {
    api::Target by_id = target;
    by_id.id = TRY(project_sandbox_id(own_ ? "" : path_));
    return send(by_id, body);
  }
  if (path_.empty() && !target.id.empty()) {
    // A command's id starts with its sandbox's.
    const bool is_command = target.route->placement == api::Placement::with_command;
    return TRY(for_sandbox(is_command ? target.id.substr(0, 12) : target.id)).send(target, body);
  }
  (void)failpoint(owner_step);
  std::string policy;
  if (is_remote() && target.route->placement == api::Placement::any_replica)
    body = policy = TRY(policy_for_gateway(body.value_or("")));
  std::vector<HttpField> fields;
  api::Request request(TRY(is_remote() ? connect_to_gateway(fields) : connect_here(fields)),
                       {.is_for_a_user = true});
  TRY(request.start(target, body, std::move(fields)));
  return request;
}

Result<Json> PoolClient::ask(const api::Target& target, std::string_view body, const WaitLimit& limit) const {
  if (path_.empty() && target.is(api::list_sandboxes)) return list_own_sandboxes(target, limit);
  return Client::ask(target, body, limit);
}

Result<> copy_log(const PoolClient& pool, std::string_view id, int file) {
  return TRY(pool.open(api::get_log(id))).receive([&](std::string_view lines) {
    return write_all(file, lines);
  });
}

Words notes_in(const Json& answer) { return JsonObject(answer).texts("notes"); }

void tell_notes(const Json& answer) {
  for (const auto& note : notes_in(answer)) tell_user(note);
}

}  // namespace mayfly::cli
