#include "sandbox/workspace/conflicts.h"

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/sha256.h"
#include "sandbox/workspace/git_index.h"

namespace mayfly::workspace {
namespace {

Result<std::string> hash_file(int root, std::string_view path) {
  const Fd file = TRY(open_beneath(root, path, O_RDONLY | O_NONBLOCK));
  Sha256 hash;
  std::array<char, 64 * KiB> chunk;
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) hash.update({chunk.data(), count});
  return hash.finish();
}

bool host_has(int root, std::string_view path, const Status& status, const Node& node) {
  if (kind_of(status.st_mode) != node.kind) return false;
  if (node.is_directory()) return true;
  if (node.kind == Kind::symlink) return link_beneath(root, path) == node.target;
  if (!node.staged_digest.empty()) {
    return read_beneath(root, path, max_git_index_bytes).map(staged_digest) == node.staged_digest;
  }
  return safe_mode(node.kind, status.st_mode) == node.mode &&
         static_cast<std::uint64_t>(status.st_size) == node.size && hash_file(root, path) == node.sha256;
}

class ConflictFinder {
 public:
  ConflictFinder(int root, const Baseline& baseline, Changes& changes)
      : root_(root), baseline_(baseline), changes_(changes) {}

  void run() {
    for (auto& [path, change] : changes_) {
      if (change.goes_ahead() && collides(path, change)) change.held = Reason::conflict;
    }
    hold_git_folders();
    // Only now is it known what stays in a folder that is to give way to a file.
    for (auto& [path, change] : changes_) {
      const bool replaces_folder = change.on_host && S_ISDIR(change.on_host->st_mode) &&
                                   change.changes_kind() && !change.after->is_directory();
      if (change.goes_ahead() && replaces_folder && !will_be_empty(path)) change.held = Reason::conflict;
    }
    hold_git_folders();
    // No work is lost with a change that is only a time.
    std::erase_if(changes_, [](const auto& entry) {
      const Change& change = entry.second;
      return change.held == Reason::conflict && is_only_time(change);
    });
  }

 private:
  static bool is_only_time(const Change& change) {
    return change.before && change.after && change.before->same_but_for_time(*change.after);
  }

  bool collides(const std::string& path, Change& change) const {
    const auto folder = changes_.find(folder_of(path));
    if (folder != changes_.end() && change.after) {
      const Change& above = folder->second;
      if (above.held == Reason::conflict) return true;
      if (above.goes_ahead() && !(above.on_host && S_ISDIR(above.on_host->st_mode)))
        return change.before.has_value();
    }
    const auto status = status_beneath(root_, path);
    if (!status) {
      const int code = status.error().errnum;
      if (code != ENOENT && code != ENOTDIR && code != ELOOP) return true;
      return change.after && (change.before || !open_parent(root_, path));
    }
    change.on_host = *status;
    if (change.before && host_has(root_, path, *status, *change.before)) return false;
    return !change.after || !host_has(root_, path, *status, *change.after);
  }

  // These decide what the guest's new refs and objects mean, even if the guest left them alone.
  bool repository_moved(const std::string& git_dir) const {
    for (const char* name : {"HEAD", "packed-refs"}) {
      const std::string path = join_path(git_dir, name);
      if (changes_.contains(path)) continue;
      const Node* known = baseline_.find(path);
      const auto status = status_beneath(root_, path);
      if (status ? known == nullptr || !host_has(root_, path, *status, *known) : known != nullptr)
        return true;
    }
    return status_beneath(root_, join_path(git_dir, "index.lock")).has_value();
  }

  void hold_git_folders() {
    std::map<std::string, bool> in_conflict;
    for (const auto& [path, change] : changes_) {
      if (!change.git_dir || is_only_time(change)) continue;
      if (change.held == Reason::conflict) in_conflict[*change.git_dir] = true;
      if (change.goes_ahead() && !in_conflict.contains(*change.git_dir)) {
        in_conflict[*change.git_dir] = repository_moved(*change.git_dir);
      }
    }
    for (auto& [path, change] : changes_) {
      if (change.git_dir && change.goes_ahead() && in_conflict[*change.git_dir])
        change.held = Reason::conflict;
    }
  }

  bool will_be_empty(const std::string& folder) const {
    const auto names = open_beneath(root_, folder, O_PATH | O_DIRECTORY).and_then([](const Fd& opened) {
      return list_directory(".", opened.get());
    });
    return names && std::all_of(names->begin(), names->end(), [&](const std::string& name) {
             const auto inner = changes_.find(join_path(folder, name));
             if (inner == changes_.end() || !inner->second.goes_ahead() || !inner->second.on_host)
               return false;
             return !S_ISDIR(inner->second.on_host->st_mode) || will_be_empty(inner->first);
           });
  }

  int root_;
  const Baseline& baseline_;
  Changes& changes_;
};

}  // namespace

void hold_conflicts(int root, const Baseline& baseline, Changes& changes) {
  ConflictFinder(root, baseline, changes).run();
}

}  // namespace mayfly::workspace
