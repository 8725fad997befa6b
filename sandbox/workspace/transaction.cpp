#include "sandbox/workspace/transaction.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <functional>

#include "base/files.h"
#include "base/random.h"
#include "sandbox/workspace/placer.h"

namespace mayfly::workspace {
namespace {

struct Step {
  std::string path;
  Change* change;
  std::string number;  // its files in the journal are new-NUMBER and old-NUMBER
};

bool host_has_folder(const Change& change) { return change.on_host && S_ISDIR(change.on_host->st_mode); }
bool brings_folder(const Change& change) { return change.after && change.after->is_directory(); }
bool brings_leaf(const Change& change) { return change.after && !change.after->is_directory(); }

// A file over a file needs no removal: the rename replaces it in one step.
bool needs_removal(const Change& change) {
  return change.on_host && (!change.after || host_has_folder(change) != brings_folder(change));
}

bool is_git_object(const Step& step) {
  return step.change->git_dir && ("/" + step.path).find("/objects/") != std::string::npos;
}

class Transaction {
 public:
  Transaction(int root, Changes& changes) : root_(root), changes_(changes) {
    for (auto& [path, change] : changes) {
      if (change.goes_ahead()) steps_.push_back({path, &change, std::to_string(steps_.size())});
    }
  }

  Result<> run(const Staging& staging) {
    if (steps_.empty()) return {};
    auto done = open_journal();
    if (done) done = fill_journal(staging);
    if (done) done = rearrange();
    if (!done && !undo()) {
      // Under this name it is not swept away.
      const std::string kept = "mayfly-originals-" + random_hex(4);
      ::renameat(root_, journal_name_.c_str(), root_, kept.c_str());
      done.error().message += "; it is partly changed, and what was replaced is in its folder " + kept;
    }
    if (journal_) (void)remove_tree(journal_name_, root_);
    settle_folders(done.has_value());
    for (const auto& path : still_there_) changes_.erase(path);
    return done;
  }

 private:
  using Action = std::function<int(int folder, const char* name)>;

  Result<> open_journal() {
    owner_ = TRY(status_beneath(root_, ""));
    make_writable("");
    TRY(check(::mkdirat(root_, journal_name_.c_str(), 0700), "cannot write in it"));
    journal_ = TRY(open_beneath(root_, journal_name_, O_RDONLY | O_DIRECTORY));
    ::flock(journal_.get(), LOCK_EX);
    return {};
  }

  Result<> fill_journal(const Staging& staging) {
    Placer placer(staging, journal_.get());
    for (const Step& step : steps_) {
      if (!brings_leaf(*step.change)) continue;
      const std::string name = "new-" + step.number;
      if (auto placed = placer.place(*step.change, name); !placed)
        return in_context(step.path, placed.error());
      give_owner(journal_.get(), name.c_str(), step.change->on_host.value_or(owner_));
    }
    return {};
  }

  // In this order a repository is sound at every moment, even if the process is killed: objects
  // arrive before the refs that name them, and go only after their replacements have come.
  Result<> rearrange() {
    TRY(remove_all([&](const Step& step) { return !can_wait(step); }));
    for (const Step& step : steps_) {
      if (brings_folder(*step.change) && !host_has_folder(*step.change)) TRY(make_folder(step));
    }
    for (const bool objects : {true, false}) {
      for (const Step& step : steps_) {
        if (brings_leaf(*step.change) && is_git_object(step) == objects) TRY(put(step));
      }
    }
    return remove_all([&](const Step& step) { return can_wait(step); });
  }

  bool can_wait(const Step& step) const {
    for (std::string_view path = step.path; !path.empty(); path = folder_of(path)) {
      const auto change = changes_.find(path);
      if (change != changes_.end() && change->second.changes_kind()) return false;
    }
    return step.change->git_dir.has_value();
  }

  Result<> remove_all(const std::function<bool(const Step&)>& wanted) {
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (!needs_removal(*step->change) || !wanted(*step)) continue;
      TRY(host_has_folder(*step->change) ? remove_folder(*step) : remove_leaf(*step));
    }
    return {};
  }

  Result<> remove_folder(const Step& step) {
    auto removed = change(
        step.path, [](int folder, const char* name) { return ::unlinkat(folder, name, AT_REMOVEDIR); });
    if (!removed && removed.error().errnum == ENOTEMPTY && !step.change->after) {
      still_there_.push_back(step.path);
      return {};
    }
    TRY(removed);
    const Status was = *step.change->on_host;
    modes_.try_emplace(step.path, was.st_mode & 07777);
    undo_.emplace_back(step.path, [was](int folder, const char* name) {
      if (::mkdirat(folder, name, 0700) != 0) return -1;
      give_owner(folder, name, was);
      return 0;
    });
    return {};
  }

  Result<> remove_leaf(const Step& step) {
    TRY(check_untouched(step));
    TRY(change(step.path, [&](int folder, const char* name) {
      return ::renameat(folder, name, journal_.get(), ("old-" + step.number).c_str());
    }));
    undo_.emplace_back(step.path, restoring(step));
    return {};
  }

  Result<> make_folder(const Step& step) {
    TRY(change(step.path, [&](int folder, const char* name) {
      if (::mkdirat(folder, name, 0700) != 0) return -1;
      give_owner(folder, name, owner_);
      return 0;
    }));
    undo_.emplace_back(step.path,
                       [](int folder, const char* name) { return ::unlinkat(folder, name, AT_REMOVEDIR); });
    return {};
  }

  Result<> put(const Step& step) {
    const std::string fresh = "new-" + step.number;
    if (!step.change->on_host || host_has_folder(*step.change)) {
      TRY(change(step.path,
                 [&](int folder, const char* name) { return rename_if_free(fresh, folder, name); }));
      undo_.emplace_back(step.path, [](int folder, const char* name) { return ::unlinkat(folder, name, 0); });
      return {};
    }
    TRY(check_untouched(step));
    TRY(change(step.path, [&](int folder, const char* name) {
      // With a link, readers never find the name missing.
      const std::string old = "old-" + step.number;
      if (::linkat(folder, name, journal_.get(), old.c_str(), 0) == 0) return 0;
      return ::renameat(folder, name, journal_.get(), old.c_str());
    }));
    undo_.emplace_back(step.path, restoring(step));
    return change(step.path, [&](int folder, const char* name) {
      return ::renameat(journal_.get(), fresh.c_str(), folder, name);
    });
  }

  int rename_if_free(const std::string& fresh, int folder, const char* name) const {
    if (::renameat2(journal_.get(), fresh.c_str(), folder, name, RENAME_NOREPLACE) == 0) return 0;
    // The kernel checks the name before it finds that a filesystem lacks the flag.
    return errno == EINVAL ? ::renameat(journal_.get(), fresh.c_str(), folder, name) : -1;
  }

  Action restoring(const Step& step) const {
    return [this, old = "old-" + step.number](int folder, const char* name) {
      return ::renameat(journal_.get(), old.c_str(), folder, name);
    };
  }

  // Not by ctime, which moves when another name of the same file is replaced.
  Result<> check_untouched(const Step& step) const {
    const Status& was = *step.change->on_host;
    const auto now = status_beneath(root_, step.path);
    if (now && now->st_ino == was.st_ino && now->st_size == was.st_size && now->st_mtime == was.st_mtime &&
        now->st_mtim.tv_nsec == was.st_mtim.tv_nsec) {
      return {};
    }
    return fail("{} changed on the host during write-back", step.path);
  }

  Result<> change(const std::string& path, const Action& action) {
    const Fd folder = TRY(open_parent(root_, path));
    const std::string name(name_of(path));
    if (action(folder.get(), name.c_str()) == 0) return {};
    if (errno == EACCES && make_writable(folder_of(path)) && action(folder.get(), name.c_str()) == 0)
      return {};
    return fail_errno("cannot change {}", path);
  }

  // A task may change what is in a read-only folder of its own, and so may we.
  bool make_writable(std::string_view path) {
    const int saved = errno;
    const auto status = status_beneath(root_, path);
    const bool done = status && (status->st_mode & S_IWUSR) == 0 && set_mode(path, status->st_mode | S_IRWXU);
    if (done) modes_.try_emplace(std::string(path), status->st_mode & 07777);
    errno = saved;
    return done;
  }

  bool set_mode(std::string_view path, mode_t mode) const {
    const auto folder = open_beneath(root_, path, O_RDONLY | O_DIRECTORY);
    return folder && ::fchmod(folder->get(), mode & 07777) == 0;
  }

  // Files keep their owner, and new ones get the mount's, as far as we may give files away.
  static void give_owner(int folder, const char* name, const Status& like) {
    if (like.st_uid == ::geteuid() && like.st_gid == ::getegid()) return;
    for (const uid_t user : {like.st_uid, static_cast<uid_t>(-1)}) {
      if (::fchownat(folder, name, user, like.st_gid, AT_SYMLINK_NOFOLLOW) == 0) return;
    }
  }

  bool undo() {
    bool whole = true;
    for (auto it = undo_.rbegin(); it != undo_.rend(); ++it)
      whole &= change(it->first, it->second).has_value();
    still_there_.clear();
    return whole;
  }

  // Last, and from the inside out, since a folder's mode may forbid all the rest.
  void settle_folders(bool applied) {
    for (const Step& step : steps_) {
      if (!applied || !brings_folder(*step.change)) continue;
      const auto& [before, after] = std::tie(step.change->before, step.change->after);
      const auto status = status_beneath(root_, step.path);
      const auto folder = open_parent(root_, step.path);
      if (!status || !folder) continue;
      (void)set_time(folder->get(), std::string(name_of(step.path)), after->mtime);
      const bool mode_is_the_guests = before ? !before->same_but_for_time(*after) : !step.change->on_host;
      if (mode_is_the_guests) modes_[step.path] = after->mode | (status->st_mode & S_ISGID);
    }
    for (auto it = modes_.rbegin(); it != modes_.rend(); ++it) set_mode(it->first, it->second);
  }

  int root_;
  Changes& changes_;
  std::vector<Step> steps_;
  Status owner_{};
  const std::string journal_name_ = std::string(journal_prefix) + random_hex(6);
  Fd journal_;
  std::vector<std::pair<std::string, Action>> undo_;
  std::map<std::string, mode_t> modes_;  // for folders, at the end
  std::vector<std::string> still_there_;
};

}  // namespace

Result<> apply_changes(const std::string& root_path, int root, const Staging& staging, Changes& changes) {
  if (!changes.empty()) sweep_abandoned(root_path, journal_prefix);
  return Transaction(root, changes).run(staging);
}

}  // namespace mayfly::workspace
