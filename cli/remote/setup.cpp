#include "cli/remote/setup.h"

#include <fcntl.h>

#include <csignal>

#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/sandbox_client.h"
#include "cli/remote/sent_folder.h"
#include "cli/remote/setup_key.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration checkpoint_ttl = 7 * 24h;

// The set-up gets nothing that belongs to one sandbox alone, and no value that could not be saved.
SandboxOrder order_for_setup(const SetupSpec& setup, SandboxOrder order) {
  Json& body = order.body;
  for (const Setting& setting : settings()) {
    if (setting.in_copy == InCopy::own) body.erase(setting.key);
  }
  for (const char* key : {"labels", "secrets_plain", "discard"}) body.erase(key);
  for (const auto& entry : order.spec.plain_secrets) body["secret_values"].erase(variable_name(entry));
  for (const auto& host : setup.allow_hosts) body["allow_hosts"].push_back(host);

  // With --changes-to the source must stay as it is, so the set-up's changes wait in the checkpoint.
  WorkspaceSpec& workspace = order.spec.workspace;
  workspace.discard |= !std::exchange(workspace.changes_to, "").empty();
  if (workspace.discard) body["discard"] = true;
  workspace.live = false;
  order.spec.log.clear();
  order.is_held = true;
  return order;
}

// Of the commands that need one family of checkpoints, one goes on at a time.
Result<Fd> take_turn(const SetupKey& key, const WaitLimit& limit) {
  Fd file = TRY(open_file(TRY(Home::open()).run + "/setups", O_RDWR | O_CREAT));
  const struct flock range = lock_for(key.settings);
  for (bool is_told = false; ::fcntl(file.get(), F_OFD_SETLK, &range) != 0; is_told = true) {
    if (errno != EAGAIN) return fail_errno("cannot take the set-up's lock");
    if (!is_told) tell_user("waiting for another command's set-up");
    const auto waited = wait_for(-1, 0, {after(20ms), limit.cancel_event});
    if (!waited && waited.error().errnum != ETIMEDOUT) return Failure(waited.error());
  }
  return file;
}

class Setup {
 public:
  Setup(const PoolClient& pool, SandboxOrder order)
      : pool_(pool),
        setup_(std::exchange(order.spec.setup, {})),
        order_(std::move(order)),
        own_order_(order_for_setup(setup_, order_)) {
    for (const char* key : {"setup", "setup_inputs", "setup_allow_hosts"}) order_.body.erase(key);
  }

  Result<NewSandbox> start() const {
    SetupKey key = TRY(read_key());
    const auto known = TRY(find(key));
    if (known) {
      auto sandbox = start_from(known->id, false);
      if (sandbox || sandbox.error().field != "from") return sandbox;
      tell_user("the set-up must run again: " + sandbox.error().message);
    }
    const Fd turn = TRY(take_turn(key, order_.limit));
    if (known) remove(*known);
    // Another command may have made it meanwhile, and its set-up may have changed the inputs.
    key = TRY(read_key());
    const auto made = TRY(find(key));
    return start_from(made ? made->id : TRY(make(key)), true);
  }

 private:
  Result<Json> call(const api::Target& target, std::string_view body = "") const {
    return pool_.call(target, body, order_.limit);
  }

  Result<SetupKey> read_key() const { return SetupKey::of(setup_, own_order_); }

  Result<std::optional<api::CheckpointInfo>> find(const SetupKey& key) const {
    auto found = api::read<api::CheckpointInfo>(call(api::inspect_checkpoint(key.name())));
    if (!found && found.error().kind == ErrorKind::not_found) return std::nullopt;
    return TRY(std::move(found));
  }

  // An error's field is `from` if a new checkpoint could mend it.
  Result<NewSandbox> start_from(const std::string& saved, bool is_new) const {
    SandboxOrder order = order_;
    order.body["from"] = order.spec.from = saved;
    order.spec.labels[checkpoint::setup_label] = saved;
    order.body["labels"].push_back(fmt::format("{}={}", checkpoint::setup_label, saved));
    NewSandbox sandbox = TRY(request_sandbox(pool_, std::move(order)));
    // Live mounts catch up by themselves, and a set-up whose changes were written back leaves no conflict.
    const WorkspaceSpec& workspace = order_.spec.workspace;
    if (workspace.mounts.empty() || (workspace.live && !own_order_.spec.workspace.discard)) return sandbox;
    const auto refreshed = refresh(sandbox.id, is_new);
    if (refreshed) return sandbox;
    // No task has run in it, so it has no work to lose.
    if (const auto client = SandboxClient::open(pool_, sandbox.id)) (void)(*client)->remove(true);
    const Failure failure(refreshed.error());
    return reached_wait_limit(refreshed.error()) ? failure : with_field(failure, "from");
  }

  Result<> refresh(const std::string& sandbox, bool is_new) const {
    const Json answer = TRY(TRY(SandboxClient::open(pool_, sandbox, order_.limit))->refresh({}));
    if (!is_new && field_text(answer, "refresh") != "complete")
      return fail("the host has changed what it had changed too");
    tell_notes(answer);
    return {};
  }

  // Returns the checkpoint's id. Whatever happens, the sandbox ends as any other does.
  Result<std::string> make(const SetupKey& key) const {
    tell_user("running the set-up: " + setup_.command);
    for (const auto& glob : key.unmatched)
      tell_user(fmt::format("warning: --setup-input {} names no file of a mount", shell_quote(glob)));
    const auto sandbox = request_sandbox(pool_, own_order_);
    if (!sandbox) return in_context("cannot start the set-up", sandbox.error());
    tell_notes(sandbox->answer);
    auto saved = run(sandbox->id)
                     .and_then([&] { return write_back(sandbox->id, key); })
                     .and_then([&](const SetupKey& last) { return save(sandbox->id, last); });
    const auto end = remove_sandbox(pool_, sandbox->id);
    if (end && (!saved || !Delivery::in(*end).is_success())) tell_notes(*end);
    if (!end && end.error().kind != ErrorKind::not_found) report("mayfly", end.error());
    return saved;
  }

  Result<> run(const std::string& sandbox) const {
    // A caller that can cancel has taken the signals itself.
    WaitLimit limit = order_.limit;
    std::optional<Signals> signals;
    if (limit.cancel_event < 0)
      limit.cancel_event = signals.emplace(TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP}))).fd();
    const auto ending = follow(sandbox, limit);
    if (!ending && reached_wait_limit(ending.error())) return fail("the set-up was interrupted");
    if (!ending) return in_context("the set-up failed", ending.error());
    if (ending->exit_code == 0) return {};
    const std::string why = ending->reason == "timeout"
                                ? "it ran out of time; raise --timeout"
                                : ending->error.value_or(fmt::format("its status is {}", ending->exit_code));
    return with_hint(
        fail("the set-up failed: {}", why),
        fmt::format("`mayfly log {}` shows what it did, and --setup '' starts without it", sandbox));
  }

  Result<api::Ending> follow(const std::string& sandbox, const WaitLimit& limit) const {
    const api::Command command{.command = {"/bin/sh", "-c", setup_.command}, .stream = true};
    api::Request events = TRY(pool_.open(api::exec_command(sandbox), encode_body(command)));
    OutputWriter writer;
    for (;;) {
      const Json event = TRY(events.read_line(limit));
      if (event.is_null()) return fail("the pool's answer broke off");
      const std::string kind = api::kind_of(event);
      if (kind == "exit") return api::read<api::Ending>(event);
      if (kind == "note") tell_user(TRY(api::read<api::NoteEvent>(event)).text);
      if (kind == "stdout" || kind == "stderr")
        TRY(writer.write(Stream::errors, api::bytes_in(TRY(api::read<api::OutputEvent>(event))), limit));
    }
  }

  // The saved records then say that the source has these changes, so no later sandbox applies them again.
  // Returns the key to save under. If the set-up alone has changed its inputs, that is no reason to repeat
  // it.
  Result<SetupKey> write_back(const std::string& sandbox, const SetupKey& key) const {
    const WorkspaceSpec& workspace = own_order_.spec.workspace;
    if (workspace.discard || std::ranges::none_of(workspace.mounts, &MountSpec::writable)) return key;
    const bool host_has_edited = TRY(read_key()).version != key.version;
    const Json answer = TRY(TRY(SandboxClient::open(pool_, sandbox, order_.limit))->sync());
    tell_notes(answer);
    if (!Delivery::in(answer).is_success())
      return fail("not all of the set-up's changes could be written back");
    return host_has_edited ? key : read_key();
  }

  // Oldest first. A pool's own user is also shown its tenants'.
  Result<std::vector<api::CheckpointInfo>> list_setups() const {
    auto all = TRY(api::read<api::CheckpointList>(call(api::list_checkpoints()))).checkpoints;
    std::erase_if(all, [&](const api::CheckpointInfo& one) {
      return !one.name.value_or("").starts_with(setup_prefix) ||
             (!pool_.is_remote() && !one.tenant.value_or("").empty());
    });
    return all;
  }

  Result<std::string> save(const std::string& sandbox, const SetupKey& key) const {
    std::vector<api::CheckpointInfo> others;
    for (const auto& one : TRY(list_setups())) {
      if (one.name->starts_with(key.family())) {
        remove(one);
      } else {
        others.push_back(one);
      }
    }
    const auto save_for = [&](const api::Amount& ttl) {
      const Json body = join_fields(api::Save{ttl}, api::CheckpointName{key.name()});
      return api::read<api::CheckpointInfo>(call(api::create_checkpoint(sandbox), dump_json(body)));
    };
    for (auto oldest = others.begin();; remove(*oldest++)) {
      auto saved = save_for(api::amount_of(checkpoint_ttl));
      if (!saved && saved.error().field == "ttl") saved = save_for({"longest"});
      if (saved) return saved->id;
      if (saved.error().kind != ErrorKind::full || oldest == others.end())
        return in_context("cannot keep the set-up", saved.error());
    }
  }

  // One that cannot be removed expires.
  void remove(const api::CheckpointInfo& saved) const {
    (void)call(api::remove_checkpoint(saved.id));
    const auto label = saved.labels.find(sent_mounts_label);
    if (label == saved.labels.end()) return;
    auto folder =
        Home::open().and_then([&](const Home& home) { return SentFolder::open(home, label->second); });
    if (folder) std::move(*folder).remove_if_unused(pool_);
  }

  const PoolClient& pool_;
  const SetupSpec setup_;
  SandboxOrder order_;            // without the set-up
  const SandboxOrder own_order_;  // for the sandbox in which it runs
};

}  // namespace

Result<NewSandbox> start_after_setup(const PoolClient& pool, SandboxOrder order) {
  return Setup(pool, std::move(order)).start();
}

}  // namespace mayfly::cli
