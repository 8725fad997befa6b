#include "writeback/transaction.h"

#include <unistd.h>

#include <cstdio>

#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "workspace/content.h"
#include "writeback/conflicts.h"
#include "writeback/placer.h"

namespace mayfly::writeback {
namespace {

// A file over a file needs no removal: the rename replaces it in one step.
bool needs_removal(const Change& change) {
  return change.on_host && (!change.after || host_has_folder(change) != brings_folder(change));
}

// In this order a repository is sound at every moment: objects arrive before the refs and the index that
// name them, and a branch before the HEAD that names it.
enum class Turn { objects, most, heads };
Turn turn_of(const std::string& path, const Change& change) {
  if (!change.git_dir) return Turn::most;
  const std::string_view name = name_of(path);
  if (name == "shallow" || is_git_object(path, change)) return Turn::objects;
  return name == "HEAD" || name == "index" ? Turn::heads : Turn::most;
}

// Files keep their owner, and new ones get the mount's, as far as we may give files away.
void give_owner(int folder, const char* name, const Status& like) {
  if (like.st_uid == ::geteuid() && like.st_gid == ::getegid()) return;
  for (const uid_t user : {like.st_uid, static_cast<uid_t>(-1)}) {
    if (::fchownat(folder, name, user, like.st_gid, AT_SYMLINK_NOFOLLOW) == 0) return;
  }
}

bool set_mode(int root, std::string_view path, mode_t mode) {
  const auto folder = open_beneath(root, path, O_RDONLY | O_DIRECTORY);
  return folder && ::fchmod(folder->get(), mode & 03777) == 0;
}

int rename_if_free(int from, const std::string& fresh, int folder, const char* name) {
  if (::renameat2(from, fresh.c_str(), folder, name, RENAME_NOREPLACE) == 0) return 0;
  // EINVAL means that the filesystem lacks the flag. The kernel says so only after it has found the name
  // free, so a plain rename will do.
  return errno == EINVAL ? ::renameat(from, fresh.c_str(), folder, name) : -1;
}

}  // namespace

FolderModes plan_folder_modes(int root, const Changes& changes) {
  FolderModes modes;
  std::set<std::string_view> parents;
  for (const auto& [path, change] : changes) {
    if (!change.goes_ahead()) continue;
    parents.insert(folder_of(path));
    const auto& [before, after] = std::tie(change.before, change.after);
    if (brings_folder(change) && (!host_has_folder(change) || (before && !before->same_but_for_time(*after))))
      modes[path] = after->mode;
  }
  for (const auto path : parents) {
    const auto status = status_beneath(root, path);
    if (status && S_ISDIR(status->st_mode) && (status->st_mode & S_IWUSR) == 0)
      modes.emplace(path, status->st_mode & 01777);
  }
  return modes;
}

Transaction::Transaction(int root, int journal, Changes& changes, const FolderModes& modes)
    : root_(root), journal_(journal), changes_(changes), final_modes_(modes) {
  for (auto& [path, change] : changes) {
    if (!change.goes_ahead() || change.applied) continue;
    if (!change.after && host_has_file(change) && change.before->size > 0)
      removed_files_.emplace(change.before->sha256, steps_.size());
    steps_.push_back({path, &change, std::to_string(steps_.size())});
    if (change.git_dir != path) continue;
    for (auto above = folder_of(path); !above.empty(); above = folder_of(above))
      above_git_dirs_.emplace(above);
  }
}

// EEXIST and ENOTEMPTY mean that the host has changed the entry since it was checked.
Result<> Transaction::attempt(const Step& step, std::string_view name,
                              const std::function<Result<>()>& work) {
  Change& change = *step.change;
  if (!change.goes_ahead() || (change.git_dir && failed_git_dirs_.contains(*change.git_dir))) return {};
  const auto done = failpoint(name).and_then(work);
  if (done) return {};
  if (is_disk_fault(done.error())) return in_context(step.path, done.error());
  const auto folder = changes_.find(folder_of(step.path));
  if (folder != changes_.end() && folder->second.held == Reason::conflict) {
    change.held = Reason::conflict;
  } else {
    const int code = done.error().errnum;
    change.held = code == EEXIST || code == ENOTEMPTY ? Reason::conflict : Reason::lost;
    if (change.held == Reason::lost) failures_.emplace(step.path, done.error().message);
  }
  if (change.git_dir) failed_git_dirs_.insert(*change.git_dir);
  return {};
}

// The file that this one replaces, or else the one that it was before a rename.
const Transaction::Step* Transaction::predecessor_of(const Step& step) const {
  if (step.change->after->kind != Kind::file) return nullptr;
  if (host_has_file(*step.change)) return &step;
  const auto renamed = removed_files_.find(step.change->after->sha256);
  return renamed == removed_files_.end() ? nullptr : &steps_[renamed->second];
}

// The group's bits of a file with an ACL are only a mask. Without the ACL they would open it to its whole
// group.
Result<> Transaction::take_attributes(const Step& old, const Node& node, const std::string& name) const {
  const auto from = open_beneath(root_, old.path, O_RDONLY | O_NONBLOCK);
  if (!from) return {};  // it has changed since it was read, which the later steps find
  // Its new mode may forbid reading. A filesystem with no modes has no attributes either.
  if (::fchmodat(journal_, name.c_str(), 0600, 0) != 0) return {};
  const Fd to = TRY(open_beneath(journal_, name, O_RDONLY));
  auto copied = copy_attributes(from->get(), to.get());
  ::fchmod(to.get(), node.mode);
  return copied;
}

Result<> Transaction::fill(const Staging& staging) {
  owner_ = TRY(status_beneath(root_, ""));
  Placer placer(staging.folder(), journal_);
  for (const Step& step : steps_) {
    if (!brings_leaf(*step.change)) continue;
    TRY(attempt(step, "fill", [&]() -> Result<> {
      const std::string name = "new-" + step.number;
      TRY(placer.place(*step.change, name));
      const Step* old = predecessor_of(step);
      if (old != nullptr) TRY(take_attributes(*old, *step.change->after, name));
      give_owner(journal_, name.c_str(), (old != nullptr ? *old : step).change->on_host.value_or(owner_));
      return {};
    }));
  }
  if (!failed_git_dirs_.empty()) hold_whole_git_folders(changes_);
  return flush_journal();
}

// A crash of the host must not put an empty file in the place of a good one. All the writes start before
// the first is awaited, and one commit of the filesystem's own journal then covers them.
Result<> Transaction::flush_journal() const {
  TRY(failpoint("flush"));
  for (const unsigned flags : {SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WRITE_AND_WAIT}) {
    for (const Step& step : steps_) {
      if (step.change->content.empty() || step.change->after->size == 0) continue;
      const auto file = open_beneath(journal_, "new-" + step.number, O_RDONLY);
      if (file && ::sync_file_range(file->get(), 0, 0, flags) != 0 && errno != ENOSYS)
        return fail_errno("cannot write {}", step.path);
    }
  }
  if (::fsync(journal_) != 0 && errno != EINVAL) return fail_errno("cannot flush the changes");
  return {};
}

Result<> Transaction::commit() {
  auto done = rearrange();
  if (!failed_git_dirs_.empty()) hold_whole_git_folders(changes_);
  undo(!done);
  settle_folders(done.has_value());
  if (!done) return done;
  for (const auto& path : still_there_) changes_.erase(path);
  return {};
}

Result<> Transaction::rearrange() {
  TRY(remove_all(false));
  for (const Step& step : steps_) {
    if (brings_folder(*step.change) && !host_has_folder(*step.change))
      TRY(attempt(step, "mkdir", [&] { return make_folder(step); }));
  }
  for (const Turn turn : {Turn::objects, Turn::most, Turn::heads}) {
    for (const Step& step : steps_) {
      if (brings_leaf(*step.change) && turn_of(step.path, *step.change) == turn)
        TRY(attempt(step, "rename", [&] { return put(step); }));
    }
  }
  return remove_all(true);
}

// Whether a removal is left until the new files are in place. Those in a git folder are, and of the folders
// above it, so that a loose ref goes only after packed-refs has come, unless they make way for a new entry.
// All others come first, since on a filesystem that ignores case any of them may make way for one.
bool Transaction::can_wait(const Step& step) const {
  for (std::string_view path = step.path; !path.empty(); path = folder_of(path)) {
    const auto change = changes_.find(path);
    if (change != changes_.end() && change->second.after && needs_removal(change->second)) return false;
  }
  return step.change->git_dir || above_git_dirs_.contains(step.path);
}

Result<> Transaction::remove_all(bool those_that_wait) {
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (!needs_removal(*step->change) || can_wait(*step) != those_that_wait) continue;
    TRY(attempt(*step, "remove",
                [&] { return host_has_folder(*step->change) ? remove_folder(*step) : remove_leaf(*step); }));
  }
  return {};
}

Result<> Transaction::remove_folder(const Step& step) {
  auto removed =
      change(step.path, [](int folder, const char* name) { return ::unlinkat(folder, name, AT_REMOVEDIR); });
  if (!removed && removed.error().errnum == ENOTEMPTY && !step.change->after) {
    still_there_.push_back(step.path);
    return {};
  }
  if (!removed) return removed.error().errnum == ENOENT ? Result<>() : removed;
  const Status was = *step.change->on_host;
  earlier_modes_.try_emplace(step.path, was.st_mode);
  undo_.emplace_back(&step, [was](int folder, const char* name) {
    if (::mkdirat(folder, name, 0700) != 0) return -1;
    give_owner(folder, name, was);
    return 0;
  });
  return {};
}

Result<> Transaction::remove_leaf(const Step& step) {
  if (!TRY(is_still_there(step))) return {};
  TRY(change(step.path, [&](int folder, const char* name) {
    return ::renameat(folder, name, journal_, ("old-" + step.number).c_str());
  }));
  undo_.emplace_back(&step, restoring(step));
  return {};
}

Result<> Transaction::make_folder(const Step& step) {
  auto made = change(step.path, [&](int folder, const char* name) {
    if (::mkdirat(folder, name, 0700) != 0) return -1;
    give_owner(folder, name, owner_);
    return 0;
  });
  // Another program may have made the same folder meanwhile.
  if (!made) return open_beneath(root_, step.path, O_PATH | O_DIRECTORY) ? Result<>() : made;
  undo_.emplace_back(&step,
                     [](int folder, const char* name) { return ::unlinkat(folder, name, AT_REMOVEDIR); });
  return {};
}

Result<> Transaction::put(const Step& step) {
  const std::string fresh = "new-" + step.number;
  if (!step.change->on_host || host_has_folder(*step.change) || !TRY(is_still_there(step))) {
    TRY(change(step.path,
               [&](int folder, const char* name) { return rename_if_free(journal_, fresh, folder, name); }));
    undo_.emplace_back(&step, [](int folder, const char* name) { return ::unlinkat(folder, name, 0); });
    return {};
  }
  TRY(change(step.path, [&](int folder, const char* name) {
    // The old file is saved for undo by a hard link if possible, so that readers never find the name missing.
    const std::string old = "old-" + step.number;
    if (::linkat(folder, name, journal_, old.c_str(), 0) == 0) return 0;
    return ::renameat(folder, name, journal_, old.c_str());
  }));
  undo_.emplace_back(&step, restoring(step));
  TRY(failpoint("replace"));
  return change(step.path, [&](int folder, const char* name) {
    return ::renameat(journal_, fresh.c_str(), folder, name);
  });
}

Transaction::Action Transaction::restoring(const Step& step) const {
  return [this, old = "old-" + step.number](int folder, const char* name) {
    return ::renameat(journal_, old.c_str(), folder, name);
  };
}

// Fails if the host has put something else there.
Result<bool> Transaction::is_still_there(const Step& step) const {
  const auto now = status_beneath(root_, step.path);
  if (!now) return now.error().errnum == ENOENT ? Result<bool>(false) : Failure(now.error());
  const Status& was = *step.change->on_host;
  if (now->st_ino == was.st_ino && is_untouched(was, *now)) return true;
  return Failure(Error{.message = "it changed on the host during write-back", .errnum = EEXIST});
}

Result<> Transaction::change(const std::string& path, const Action& action) {
  const Fd folder = TRY(open_parent(root_, path));
  const std::string name(name_of(path));
  if (action(folder.get(), name.c_str()) == 0) return {};
  const Failure refused = fail_errno("cannot change it");
  // A task may change what is in a read-only folder of its own, and so may we.
  const auto above = status_beneath(root_, folder_of(path));
  if (refused.value().errnum != EACCES || !above || (above->st_mode & S_IWUSR) != 0 ||
      !set_mode(root_, folder_of(path), above->st_mode | S_IRWXU)) {
    return refused;
  }
  earlier_modes_.try_emplace(std::string(folder_of(path)), above->st_mode);
  TRY(check(action(folder.get(), name.c_str()), "cannot change it"));
  return {};
}

// Undoes everything, or only the steps of the changes that no longer go ahead.
void Transaction::undo(bool everything) {
  for (auto it = undo_.rbegin(); it != undo_.rend(); ++it) {
    const auto& [step, action] = *it;
    if (!everything && step->change->goes_ahead()) continue;
    half_done_ |= !failpoint("undo") || !change(step->path, action);
  }
}

// Sets folders' times and modes. This comes last, and goes from the inside out, since a folder's new mode may
// forbid any further change in it.
void Transaction::settle_folders(bool applied) {
  (void)failpoint("settle");
  FolderModes modes = earlier_modes_;
  for (const Step& step : steps_) {
    if (!applied || !step.change->goes_ahead() || !brings_folder(*step.change)) continue;
    if (const auto folder = open_parent(root_, step.path))
      (void)set_time(folder->get(), std::string(name_of(step.path)), step.change->after->mtime);
  }
  for (const auto& [path, mode] : final_modes_) {
    const auto change = changes_.find(path);
    if (!applied || (change != changes_.end() && !change->second.goes_ahead())) continue;
    if (const auto status = status_beneath(root_, path)) modes[path] = mode | (status->st_mode & S_ISGID);
  }
  for (auto it = modes.rbegin(); it != modes.rend(); ++it) set_mode(root_, it->first, it->second);
}

}  // namespace mayfly::writeback
