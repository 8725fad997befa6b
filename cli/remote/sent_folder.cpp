#include "cli/remote/sent_folder.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/store/formats.h"
#include "lib/store/store.h"
#include "sandbox/migrations.h"
#include "sandbox/records.h"
#include "workspace/record_store.h"

namespace mayfly::cli {
namespace {

std::string all_folders(const Home& home) { return home.data + "/sent"; }

// False only if the server has answered that it has nothing with the key. Checkpoints come first, since a
// copy that starts meanwhile is then among the sandboxes or the changes.
bool may_be_used(const PoolClient& pool, const std::string& key) {
  return std::ranges::any_of(std::array{api::list_checkpoints(), api::list_sandboxes(), api::list_changes()},
                             [&](const api::Target& list) {
                               const auto all = pool.call(list);
                               return !all || all->contains("unreachable") ||
                                      std::ranges::any_of(
                                          JsonObject(*all).array(list.list_key()),
                                          [&](const Json* one) { return sent_key_in(*one) == key; });
                             });
}

}  // namespace

std::string sent_key_in(const Json& described) {
  const Json* labels = JsonObject(described).find("labels");
  return labels != nullptr ? field_text(*labels, sent_mounts_label) : field_text(described, "key");
}

SentFolder::SentFolder(Home home, std::string key)
    : home_(std::move(home)), key_(std::move(key)), path_(all_folders(home_) + "/" + key_) {}

Result<SentFolder> SentFolder::create(const Home& home, const PoolClient& pool, SentBase base,
                                      const std::vector<MountDisk>& disks) {
  SentFolder self(home, random_hex(16));
  self.base_ = std::move(base);
  self.base_.server = pool.identity();
  const auto fill = [&]() -> Result<> {
    TRY(make_directories(self.path_));
    self.folder_ = TRY(hold_directory(self.path_));
    for (std::size_t disk = 0; disk < disks.size(); ++disk)
      TRY(link_or_copy(disks[disk].file.get(), self.folder_.get(), fmt::format("disk{}", disk)));
    return stored::replace(stored::sent_mounts, self.path_ + "/base", self.base_);
  };
  const auto filled = fill();
  if (filled) return self;
  (void)remove_tree(self.path_);
  return Failure(filled.error());
}

Result<SentFolder> SentFolder::open(const Home& home, const std::string& key) {
  SentFolder self(home, key);
  // The key is the server's word, and becomes part of a path.
  if (key.size() != 32 || !from_hex(key) || !exists(self.path_))
    return fail(ErrorKind::not_found, "no such mounts");
  self.folder_ = TRY(hold_directory(self.path_));
  if (exists(self.path_ + "/" + sent_mounts_1_file)) {
    const Fd turn = TRY(self.take_turn("0"));
    TRY(migrate_sent_mounts(self.path_));
  }
  self.base_ = TRY(stored::read<SentBase>(stored::sent_mounts, self.path_ + "/base"));
  return self;
}

bool SentFolder::has_any(const Home& home) { return !names_in(all_folders(home)).empty(); }

std::map<std::string, std::string> SentFolder::sandboxes(const Home& home) {
  std::map<std::string, std::string> keys;
  for (const auto& key : names_in(all_folders(home))) {
    for (const auto& name : names_in(all_folders(home) + "/" + key)) {
      if (is_sandbox_id(name)) keys[name] = key;
    }
  }
  return keys;
}

Result<Fd> SentFolder::take_turn(const std::string& sandbox) const {
  Fd file = TRY(open_at(folder_.get(), "turns", O_RDWR | O_CREAT));
  const struct flock range = lock_for(sandbox);
  TRY(check(TEMP_FAILURE_RETRY(::fcntl(file.get(), F_OFD_SETLKW, &range)), "cannot take a lock in {}",
            path_));
  return file;
}

Result<std::optional<SentSettings>> SentFolder::settings(const std::string& sandbox) const {
  if (!exists(path_ + "/" + sandbox)) return std::nullopt;
  return TRY(stored::read<SentSettings>(stored::sent_mounts, path_ + "/" + sandbox));
}

Result<> SentFolder::store(const std::string& sandbox, SentSettings& settings) const {
  if (settings.log.empty()) settings.log = TRY(default_log_path(home_, sandbox));
  return stored::replace(stored::sent_mounts, path_ + "/" + sandbox, settings);
}

Result<std::unique_ptr<Workspace>> SentFolder::open_workspace(
    const SentSettings& settings, std::vector<workspace::Generation> lineage) const {
  workspace::SavedWorkspace saved = base_.workspace;
  // Its review folder was made when it started.
  saved.review = settings.changes_to;
  const std::string sandbox = lineage.back().sandbox;
  Workspace::Origin origin{.is_resumed = true,
                           .is_copy = settings.is_copy,
                           .records_folder = path_,
                           .lineage = std::move(lineage)};
  while (origin.disks.size() < saved.mounts.size())
    origin.disks.push_back(TRY(open_at(folder_.get(), fmt::format("disk{}", origin.disks.size()), O_RDONLY)));
  return Workspace::reopen({.exclude = base_.exclude,
                            .include = base_.include,
                            .protect = settings.protect,
                            .discard = settings.discard,
                            .live = settings.live,
                            .skip_ignored = base_.skip_ignored,
                            .changes_to = settings.changes_to,
                            .max_bytes = base_.max_bytes},
                           home_, sandbox, std::move(saved), std::move(origin));
}

bool SentFolder::was_sent_to(const PoolClient& pool) const { return base_.server == pool.identity(); }

void SentFolder::forget_settings(const std::string& sandbox) const {
  ::unlinkat(folder_.get(), sandbox.c_str(), 0);
}

void SentFolder::forget_records(const std::string& sandbox) const {
  workspace::RecordStore(path_).remove(sandbox);
}

void SentFolder::remove_if_unused(const PoolClient& pool) && {
  if (std::ranges::any_of(names_in(path_), is_sandbox_id) || may_be_used(pool, key_)) return;
  folder_.reset();
  remove_if_unlocked(path_);
}

Words SentFolder::trim(const Home& home, const PoolClient& pool, Duration max_age, std::uint64_t& freed) {
  Words notes;
  for (const auto& key : names_in(all_folders(home))) {
    const std::string path = all_folders(home) + "/" + key;
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || age_of(unix_ns_of(status.st_mtim)) < max_age) continue;
    // One with neither file was cut short before any sandbox could come of it.
    const bool is_whole = exists(path + "/base") || exists(path + "/" + sent_mounts_1_file);
    const bool is_ours =
        stored::read<SentBase>(stored::sent_mounts, path + "/base").value_or(SentBase()).server ==
        pool.identity();
    if (is_whole && (!is_ours || may_be_used(pool, key))) {
      notes.push_back(
          is_ours
              ? fmt::format(
                    "{} stays, since the server still has a sandbox, a checkpoint or changes that need it",
                    path)
              : fmt::format("{} stays, since changes on a server may need it; with that server in "
                            "MAYFLY_POOL, gc can tell",
                            path));
      continue;
    }
    const std::uint64_t size = space_used(path);
    if (remove_if_unlocked(path)) freed += size;
  }
  return notes;
}

}  // namespace mayfly::cli
