#include "writeback/conflicts.h"

#include <algorithm>

#include "lib/git/index.h"
#include "workspace/content.h"

namespace mayfly::writeback {
namespace {

bool is_missing(const Error& error) {
  return error.errnum == ENOENT || error.errnum == ENOTDIR || error.errnum == ELOOP;
}

class ConflictFinder {
 public:
  ConflictFinder(int root, const Baseline& baseline, const Job& job, Changes& changes)
      : root_(root),
        baseline_(baseline),
        uploads_(job.uploads),
        merges_(job.merging.has_value()),
        changes_(changes) {}

  void run() {
    restore_object_folders();
    for (auto& [path, change] : changes_) {
      if (change.goes_ahead() && !change.is_merged && collides(path, change)) change.held = Reason::conflict;
    }
    hold_git_folders();
    // Only now is it known what stays in a folder that is to give way to a file.
    for (auto& [path, change] : changes_) {
      const bool replaces_folder = host_has_folder(change) && change.changes_kind() && brings_leaf(change);
      if (change.goes_ahead() && replaces_folder && !will_be_empty(path)) change.held = Reason::conflict;
    }
    hold_git_folders();
    // A conflict over a change of time alone loses no work, so it is dropped and not reported.
    std::erase_if(changes_, [](const auto& entry) {
      const Change& change = entry.second;
      return change.held == Reason::conflict && change.is_only_time();
    });
  }

 private:
  // The host's `git gc` removes the folders that it has emptied of objects. A new object brings its own back.
  void restore_object_folders() {
    Changes restored;
    for (const auto& [path, change] : changes_) {
      if (!change.git_dir || !change.goes_ahead() || change.before || !change.after) continue;
      const std::string objects = join_path(*change.git_dir, "objects"),
                        lfs = join_path(*change.git_dir, "lfs");
      for (auto above = folder_of(path);
           path_under(folder_of(above), objects) || path_under(folder_of(above), lfs);
           above = folder_of(above)) {
        const Node* known = baseline_.find(above);
        const auto status = status_beneath(root_, above);
        if (known != nullptr && known->is_directory() && !status && status.error().errnum == ENOENT)
          restored.try_emplace(std::string(above), Change{.after = *known, .git_dir = change.git_dir});
      }
    }
    restored.merge(changes_);
    changes_ = std::move(restored);
  }

  bool collides(const std::string& path, Change& change) const {
    const auto folder = changes_.find(folder_of(path));
    if (folder != changes_.end() && change.after) {
      const Change& above = folder->second;
      if (above.held == Reason::conflict) return true;
      if (above.goes_ahead() && !host_has_folder(above)) return change.before.has_value();
    }
    const auto status = status_beneath(root_, path);
    if (!status) {
      // A name that the host's filesystem cannot hold is no conflict. It fails when it is applied.
      if (!is_missing(status.error())) return status.error().errnum != ENAMETOOLONG;
      return change.after && (change.before || !open_parent(root_, path));
    }
    change.on_host = *status;
    if (change.before && source_has(root_, path, *status, *change.before)) return false;
    if (S_ISREG(status->st_mode) && was_uploaded(path)) return false;
    return !change.after || !source_has(root_, path, *status, *change.after);
  }

  bool was_uploaded(const std::string& path) const {
    const auto first = uploads_.lower_bound({path, ""});
    if (first == uploads_.end() || first->first != path) return false;
    const auto hash = hash_file(root_, path);
    return hash && uploads_.contains({path, *hash});
  }

  // Whether the host has changed HEAD or packed-refs, or has the index locked. The guest's refs build on
  // those two files, so this is a conflict even if the guest left them alone, unless its refs have been
  // merged.
  bool repository_moved(const std::string& git_dir) const {
    for (const char* name : {"HEAD", "packed-refs"}) {
      const std::string path = join_path(git_dir, name);
      if (merges_ || changes_.contains(path)) continue;
      const Node* known = baseline_.find(path);
      const auto status = status_beneath(root_, path);
      if (status ? known == nullptr || !source_has(root_, path, *status, *known) : known != nullptr)
        return true;
    }
    return status_beneath(root_, join_path(git_dir, "index.lock")).has_value();
  }

  void hold_git_folders() {
    std::map<std::string, bool> in_conflict;
    for (const auto& [path, change] : changes_) {
      if (!change.git_dir || change.is_only_time()) continue;
      if (change.held == Reason::conflict) in_conflict[*change.git_dir] = true;
      if (change.goes_ahead() && !in_conflict.contains(*change.git_dir)) {
        in_conflict[*change.git_dir] = repository_moved(*change.git_dir);
      }
    }
    for (auto& [path, change] : changes_) {
      if (change.git_dir && change.goes_ahead() && in_conflict[*change.git_dir] &&
          !(merges_ && is_new_object(path, change)))
        change.held = Reason::conflict;
    }
  }

  bool will_be_empty(const std::string& folder) const {
    const auto names = list_beneath(root_, folder);
    return names && std::all_of(names->begin(), names->end(), [&](const std::string& name) {
             const auto inner = changes_.find(join_path(folder, name));
             if (inner == changes_.end() || !inner->second.goes_ahead() || !inner->second.on_host)
               return false;
             return !S_ISDIR(inner->second.on_host->st_mode) || will_be_empty(inner->first);
           });
  }

  int root_;
  const Baseline& baseline_;
  const Uploads& uploads_;
  bool merges_;
  Changes& changes_;
};

// Whether an interrupted change may still be applied. Every step can safely be repeated, so the host may have
// the old entry, the new one, or nothing.
bool still_fits(int root, const std::string& path, Change& change) {
  const auto status = status_beneath(root, path);
  if (!status) {
    change.on_host.reset();
    return is_missing(status.error());
  }
  const bool is_old = change.on_host && is_untouched(*change.on_host, *status);
  if (!is_old && !(change.after && source_has(root, path, *status, *change.after))) return false;
  change.on_host = *status;
  return true;
}

// Whether the staged file still has the planned content. A crash of the host may have emptied it. And once it
// is in place it is a hard link to the user's file, so the user's edits change it too.
bool content_survived(int staging, const Change& change) {
  const auto hash = hash_file(staging, change.content);
  return hash ? *hash == change.after->sha256 : hash.error().errnum == EACCES;
}

}  // namespace

void hold_conflicts(int root, const Baseline& baseline, const Job& job, Changes& changes) {
  ConflictFinder(root, baseline, job, changes).run();
}

void hold_conflicts_again(int root, int staging, Changes& changes) {
  for (auto& [path, change] : changes) {
    if (!change.content.empty() && !content_survived(staging, change)) {
      const auto staged = status_beneath(staging, change.content);
      const auto now = status_beneath(root, path);
      change.applied =
          now && ((staged && is_untouched(*staged, *now)) || source_has(root, path, *now, *change.after));
      change.content.clear();
      if (change.goes_ahead() && !change.applied) change.held = Reason::lost;
    }
    if (root < 0 || !change.goes_ahead() || change.applied) continue;
    const bool is_locked = change.git_dir && status_beneath(root, join_path(*change.git_dir, "index.lock"));
    if (is_locked || !still_fits(root, path, change)) change.held = Reason::conflict;
  }
  hold_whole_git_folders(changes);
}

void hold_against_review(const Job& job, int review, Changes& changes) {
  const auto has = [&](const std::string& place, const Status& status, const std::optional<Node>& node) {
    if (!node || kind_of(status.st_mode) != node->kind) return false;
    return node->kind == Kind::symlink ? link_beneath(review, place) == node->target
                                       : hash_file(review, place) == node->sha256;
  };
  const auto will_be_emptied = [&](const std::string& place, const std::string& path) {
    const auto names = list_beneath(review, place);
    return names && std::ranges::all_of(*names, [&](const std::string& name) {
             const auto inner = changes.find(join_path(path, name));
             return inner != changes.end() && inner->second.held != Reason::conflict;
           });
  };
  // What is in a folder comes before the folder.
  for (auto entry = changes.rbegin(); entry != changes.rend(); ++entry) {
    auto& [path, change] = *entry;
    // After a refresh or a failed write-back, it is not known which of the task's versions the folder has.
    const auto brought = job.progress.brought.find(path);
    const bool was_refreshed = brought != job.progress.brought.end() && brought->second && change.before &&
                               brought->second->same(*change.before);
    if (!change.goes_ahead() || change.git_dir || was_refreshed || job.provisional.contains(path)) continue;
    const std::string place = job.mount.guest_path(path).substr(1);
    const auto status = status_beneath(review, place);
    if (!status) continue;
    const bool is_ours = S_ISDIR(status->st_mode)
                             ? brings_folder(change) || will_be_emptied(place, path)
                             : has(place, *status, change.before) || has(place, *status, change.after);
    if (!is_ours) change.held = Reason::conflict;
  }
  for (auto& [path, change] : changes) {
    const auto above = changes.find(folder_of(path));
    if (change.after && change.goes_ahead() && above != changes.end() &&
        above->second.held == Reason::conflict)
      change.held = Reason::conflict;
  }
}

void hold_whole_git_folders(Changes& changes) {
  std::map<std::string, Reason> held;
  for (const auto& [path, change] : changes) {
    if (change.git_dir && is_unapplied(change.held)) held.emplace(*change.git_dir, change.held);
  }
  for (auto& [path, change] : changes) {
    const auto found = change.git_dir && change.goes_ahead() ? held.find(*change.git_dir) : held.end();
    if (found != held.end()) change.held = found->second;
  }
}

bool is_untouched(const Status& was, const Status& now) {
  if (S_ISDIR(was.st_mode) || S_ISDIR(now.st_mode)) return S_ISDIR(was.st_mode) && S_ISDIR(now.st_mode);
  return was.st_mode == now.st_mode && was.st_size == now.st_size && was.st_mtime == now.st_mtime &&
         was.st_mtim.tv_nsec == now.st_mtim.tv_nsec;
}

}  // namespace mayfly::writeback
