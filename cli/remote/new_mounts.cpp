#include "cli/remote/new_mounts.h"

#include <nlohmann/json.hpp>

#include "cli/remote/chunks.h"
#include "cli/streams.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/policy/settings.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly::cli {
namespace {

// One policy file may serve a parent and its copies, so a copy may repeat what it cannot change.
Result<> check_repeats(const WorkspaceSpec& asked, const SentBase& base) {
  const auto is_saved = [&](const MountSpec& mount) {
    return std::ranges::any_of(base.workspace.mounts, [&](const workspace::SavedMount& one) {
      return real_path(mount.host) == one.mount.host &&
             workspace::resolve_text("/", mount.guest) == one.mount.guest &&
             mount.writable == one.mount.writable;
    });
  };
  const auto are_among = [](const Words& some, const Words& all) {
    return std::ranges::all_of(some,
                               [&](const std::string& one) { return std::ranges::count(all, one) > 0; });
  };
  if (std::ranges::all_of(asked.mounts, is_saved) && are_among(asked.exclude, base.exclude) &&
      are_among(asked.include, base.include))
    return {};
  return fail(ErrorKind::invalid, "a copy has the -v, --exclude and --include of the sandbox that was saved");
}

}  // namespace

Result<std::unique_ptr<NewMounts>> NewMounts::prepare(const PoolClient& pool, const Spec& spec, Json& body,
                                                      const std::optional<api::Target>& origin) {
  auto self = std::make_unique<NewMounts>(pool);
  if (!pool.is_remote()) return self;
  for (const Setting& setting : settings()) {
    if (setting.for_tenants == ForTenants::by_client) body.erase(setting.key);
  }
  body.erase("path_marks");
  const WorkspaceSpec& asked = spec.workspace;
  self->settings_ = {.is_copy = origin || !spec.from.empty(),
                     .discard = asked.discard,
                     .log = spec.log.empty() ? "" : TRY(absolute_path(spec.log))};
  const Home home = TRY(Home::open());
  if (self->settings_.is_copy) {
    TRY(self->find_origin(home, asked, origin.value_or(api::inspect_checkpoint(spec.from))));
    // A folder of its own takes the place of a --discard that it would inherit.
    if (!asked.changes_to.empty()) body["discard"] = false;
  } else if (!asked.mounts.empty()) {
    TRY(self->send(home, asked, body));
  }
  if (self->keeps_log()) body.erase("log");
  return self;
}

Result<> NewMounts::send(const Home& home, const WorkspaceSpec& asked, Json& body) {
  const auto workspace = TRY(Workspace::prepare(asked, home, "sent"));
  for (const auto& note : workspace->notes()) tell_user(note);
  body["disks"] = TRY(send_disks(pool_, workspace->disks()));
  workspace::SavedWorkspace saved;
  TRY(workspace->save(saved));
  settings_.changes_to = saved.review;
  folder_ = TRY(SentFolder::create(
      home, pool_, {"", asked.exclude, asked.include, asked.max_bytes, settings_, std::move(saved)},
      workspace->disks()));
  body["labels"].push_back(fmt::format("{}={}", sent_mounts_label, folder_->key()));
  return {};
}

Result<> NewMounts::find_origin(const Home& home, const WorkspaceSpec& asked, const api::Target& origin) {
  auto folder = SentFolder::open(home, sent_key_in(TRY(pool_.call(origin))));
  if (!folder && folder.error().kind == ErrorKind::not_found) {
    if (asked.mounts.empty() && asked.changes_to.empty()) return {};
    return fail(ErrorKind::invalid,
                "the sandbox that was saved has no mounts from this state folder, so its copy takes neither "
                "-v nor --changes-to");
  }
  if (!folder) return Failure(folder.error());
  TRY(check_repeats(asked, folder->base()));
  settings_.changes_to = TRY(workspace::make_review_folder(asked, home));
  for (const auto& path : asked.protect) settings_.protect.push_back(TRY(absolute_path(path)));
  folder_ = *std::move(folder);
  return {};
}

NewMounts::~NewMounts() {
  if (folder_ && !is_adopted_) std::move(*folder_).remove_if_unused(pool_);
}

Result<> NewMounts::adopt(const std::string& sandbox) {
  if (!folder_) return {};
  if (!is_sandbox_id(sandbox)) return fail("the pool's answer has no id");
  is_adopted_ = true;
  SentSettings settings = settings_;
  TRY(folder_->store(sandbox, settings));
  const auto log = TRY(BoundaryLog::open(settings.log, sandbox));
  TRY(folder_->open_workspace(settings, {{sandbox}}))->log_inputs(*log, settings_.log.empty());
  return log->status();
}

}  // namespace mayfly::cli
