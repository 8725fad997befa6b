#include "writeback/guards.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/sha256.h"
#include "lib/git/index.h"
#include "writeback/git/files_out.h"
#include "writeback/git/guard.h"
#include "writeback/git/repository.h"
#include "writeback/link_guard.h"

namespace mayfly::writeback {
namespace {

// For one mount's write-back. Each repository takes a few runs of git, and a pack may be slow to check.
constexpr std::size_t max_repositories = 1000;
constexpr Duration max_git_time = std::chrono::minutes(10);

bool is_link(const std::optional<Node>& node) { return node && node->kind == Kind::symlink; }

// In a git folder, an entry keeps the host's mode and a new one gets an ordinary mode. Otherwise a guest
// could lock the owner out of the repository, or let every user write to it.
void settle_git_mode(Change& change) {
  if (!change.after) return;
  Node& after = *change.after;
  if (change.before && !change.changes_kind()) {
    after.mode = change.before->mode;
    change.incidental |= after.is_directory();
  } else if (!is_link(after)) {
    after.mode = after.is_directory() ? (after.mode | 0700) & 0775 : (after.mode | 0400) & 0664;
  }
}

class Guard {
 public:
  Guard(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings& findings)
      : in_(inputs),
        staging_(staging),
        changes_(changes),
        findings_(findings),
        paths_(inputs.packed.mount.root(), inputs.protected_paths),
        git_(inputs.packed.mount, inputs.packed.root.get(), inputs.baseline, inputs.received),
        links_(inputs.packed, inputs.baseline, inputs.received) {}

  void run() {
    spare_what_is_out_of_checkout();
    sort_out_all();
    const Deadline deadline = after(max_git_time);
    std::size_t count = 0;
    for (auto& [common, repository] : repositories_) {
      repository.common = common;
      if (++count > max_repositories || !in_.received.status) {
        hold_unchecked(repository);
      } else {
        check_content(repository, deadline);
      }
    }
    if (count > max_repositories)
      findings_.notes.push_back(
          fmt::format("cannot check more than {} git repositories at once", max_repositories));
    for (const auto& [common, repository] : repositories_) {
      for (const GitChange& one : repository.changes) {
        if (one.needless) changes_.erase(changes_.find(one.path));
      }
    }
    for (auto& [path, change] : changes_) {
      if (change.goes_ahead()) hold_with_folder(path, change);
    }
    hold_halves_of_renames();
  }

  WithheldArrivals foresee() {
    std::erase_if(changes_, [&](const auto& entry) { return git_.locate(entry.first).has_value(); });
    sort_out_all();
    return withheld_arrivals();
  }

 private:
  void sort_out_all() {
    for (auto it = changes_.begin(); it != changes_.end();)
      it = sort_out(it->first, it->second) ? std::next(it) : changes_.erase(it);
  }

  // A sparse checkout takes files out of the guest's work tree without deleting them from the project. Its
  // settings do not come back, so the host keeps those files.
  void spare_what_is_out_of_checkout() {
    constexpr std::string_view patterns = "/info/sparse-checkout";
    for (const auto& [path, arrival] : in_.received.present) {
      if (!path.ends_with(patterns)) continue;
      const std::string git_dir = path.substr(0, path.size() - patterns.size());
      const auto sent = in_.received.present.find(git_dir + "/index");
      if (sent == in_.received.present.end()) continue;
      const auto index = parse_git_index(
          read_beneath(staging_.folder(), sent->second.content, max_git_index_bytes).value_or(""));
      const auto& checkouts = in_.packed.manifest.checkouts;
      const auto known = std::ranges::find_if(checkouts, [&](const auto& one) {
        return one.second == join_path(in_.packed.mount.host, git_dir);
      });
      if (!index || (known == checkouts.end() && name_of(git_dir) != ".git")) continue;
      for (const IndexEntry& entry : index->entries) {
        const std::string file =
            join_path(known == checkouts.end() ? folder_of(git_dir) : known->first, entry.path);
        // In a sparse index, a path that ends in a slash stands for all that is in that folder.
        for (auto it = changes_.lower_bound(file);
             entry.skip_worktree && it != changes_.end() &&
             (file.ends_with('/') ? it->first.starts_with(file) : it->first == file);)
          it = it->second.after ? std::next(it) : changes_.erase(it);
      }
    }
  }

  WithheldArrivals withheld_arrivals() const {
    WithheldArrivals found;
    for (const auto& [path, change] : changes_) {
      if (!brings_leaf(change) || change.git_dir || !is_kept_as_withheld(change.held)) continue;
      found.by_name.emplace(name_of(path), change.held);
      if (change.after->size > 0 || is_link(change.after))
        found.by_hash.emplace(change.after->sha256, change.held);
    }
    return found;
  }

  // A rename comes as a removal and an arrival. What is withheld at its new path stays at its old one. The
  // task may have edited it too, so for a guarded file or a symlink the name is as good a match as the
  // content.
  void hold_halves_of_renames() {
    WithheldArrivals withheld = withheld_arrivals();
    withheld.add(in_.elsewhere);
    if (withheld.by_name.empty()) return;
    for (auto& [path, change] : changes_) {
      if (change.after || !change.goes_ahead() || change.before->is_directory() || change.git_dir) continue;
      const auto named = withheld.by_name.find(name_of(path));
      if (named != withheld.by_name.end() && (is_link(change.before) || paths_.judge(path))) {
        change.held = named->second;
      } else if (const auto alike = withheld.by_hash.find(change.before->sha256);
                 alike != withheld.by_hash.end()) {
        change.held = alike->second;
      }
    }
  }

  // Judges one change, and queues it for its repository's content check if it is in a git folder. Returns
  // false if it turns out to change nothing, and should be dropped.
  bool sort_out(const std::string& path, Change& change) {
    if (is_link(change.after)) {
      change.after = symlink_node(links_.host_target(path, change.after->target), change.after->mtime);
      if (change.before && change.before->same(*change.after)) return false;
    }
    const auto place = git_.locate(path);
    if (place || fold_name(name_of(path)) == ".git") {
      change.git_dir = place ? place->outermost : path;
      settle_git_mode(change);
    }
    if (!hold_with_folder(path, change)) change.held = judge(path, change, place);
    // Git touches an object instead of writing it again, and a checkout rewrites files with what they had.
    if (change.is_only_time() && !change.after->is_directory() && (place || !change.goes_ahead()))
      return false;
    if (!place || !change.goes_ahead()) return true;
    const bool is_file = (change.after ? change.after : change.before)->kind == Kind::file;
    repositories_[std::string(place->common)].changes.push_back(
        {path, change, is_file ? classify_git_file(place->inside).part : GitPart::folder});
    return true;
  }

  // Holds a change because its folder is held: nothing can arrive in a folder that is not created, and
  // nothing is removed from a repository that stays. Returns whether it did.
  bool hold_with_folder(std::string_view path, Change& change) const {
    const auto found = changes_.find(folder_of(path));
    if (found == changes_.end() || found->second.goes_ahead()) return false;
    const Change& folder = found->second;
    const bool stays = folder.held == Reason::git_removal || folder.held == Reason::git_worktree;
    if (change.after ? folder.before && !folder.changes_kind() : !stays) return false;
    change.held = folder.held;
    change.held_with_folder = true;
    return true;
  }

  Reason judge(const std::string& path, const Change& change, const std::optional<GitPlace>& place) {
    if (const Reason reason = judge_name(path, change); reason != Reason::none) return reason;
    if (change.after && change.after->kind == Kind::special) return Reason::special_file;
    const Filter& filter = in_.packed.filter;
    if (is_link(change.after) && !filter.includes_from("", path)) {
      if (const Reason reason = links_.judge(path, change.after->target); reason != Reason::none)
        return reason;
    }
    const bool leads_to_included = brings_folder(change) && !change.before && filter.includes_beneath(path);
    const Ruling by_git = git_.judge(path, change, changes_);
    // A repository whose removal was asked for goes with its hooks and its config.
    if (by_git.reason == Reason::git_removal && !change.after && filter.includes_from(by_git.guarded, path))
      return Reason::none;
    for (const Ruling& ruling : {by_git, judge_path(path, change, place)}) {
      if (!ruling || leads_to_included || filter.includes_from(ruling.guarded, path)) continue;
      if (ruling.guarded.empty() && in_.packed.mount.included) continue;
      return place && is_from_template(*place, change) ? Reason::git_housekeeping : ruling.reason;
    }
    return Reason::none;
  }

  Reason judge_name(std::string_view path, const Change& change) const {
    // A guest must not forge or overwrite a write-back's journal.
    if (name_of(path).starts_with(journal_prefix)) return Reason::mayfly_state;
    const Filter& filter = in_.packed.filter;
    const bool is_folder = (change.after ? change.after : change.before)->is_directory();
    const Reason by_name =
        is_folder && filter.includes_beneath(path) ? Reason::none : filter.judge_path(path, is_folder).reason;
    const auto& withheld = in_.packed.manifest.withheld;
    for (auto above = path; !above.empty(); above = folder_of(above)) {
      const auto found = withheld.find(above);
      // What is ignored may have changed since the packing, so writeback/ignored.h has asked git again.
      if (found == withheld.end() || found->second.reason == Reason::ignored) continue;
      const auto [reason, in_part] = found->second;
      // Two cases are left to the other guards: git's private files, which its allow-list refuses anyway, and
      // paths that entered in part. A file that lost its tokens is not, since the guest's copy would erase
      // them.
      if (reason == Reason::git_private || (in_part && by_name == Reason::none && reason != Reason::tokens))
        continue;
      return reason == Reason::mount_point || reason == Reason::excluded ? reason : Reason::withheld_in;
    }
    // A credential file that the task made, where the host had none, is the task's work.
    return by_name == Reason::excluded ? by_name : Reason::none;
  }

  Ruling judge_path(std::string_view path, const Change& change, const std::optional<GitPlace>& place) {
    // An empty folder does no harm, and lets each file in it be judged and logged by its own name.
    if (brings_folder(change) && (!change.before || change.is_only_time())) return {};
    Ruling ruling =
        paths_.judge(place ? place->outermost : path, is_link(change.before) || is_link(change.after));
    if (!ruling && place && place->inside != "config") ruling = paths_.judge(path, false, true);
    if (ruling.reason != Reason::runs_unasked || change.after) return ruling;
    // A self-running file may be removed together with its folder, as by `rm -r node_modules`.
    const auto folder = changes_.find(folder_of(ruling.guarded));
    return folder != changes_.end() && !folder->second.after && folder->second.goes_ahead() ? Ruling()
                                                                                            : ruling;
  }

  // `git init` makes an info/exclude that has only comments.
  bool is_from_template(const GitPlace& place, const Change& change) const {
    if (place.inside != "info/exclude" || change.before || change.content.empty()) return false;
    const auto text = Restager(in_, staging_, findings_).read(change, 4 * KiB);
    return text && *text && has_only_comments(**text);
  }

  void check_content(RepositoryChanges& repository, Deadline deadline) {
    const std::string name = in_.packed.mount.guest_path(repository.common);
    const auto fault = guard_repository(in_, staging_, changes_, repository, deadline, findings_);
    if (!fault) {
      findings_.notes.push_back(
          fmt::format("cannot check the changes to {}: {}", name, fault.error().message));
      hold_unchecked(repository);
    } else if (!fault->empty() && !in_.packed.filter.includes(repository.common)) {
      findings_.notes.push_back(fmt::format("the task's changes would break {}: {}", name, *fault));
      hold(repository, Reason::git_unsound);
    }
  }

  // What is lost is kept as it is, and stderr sends the user there. A guest could break its own stream to
  // have a repository kept with a config that runs a program, so such files go among the withheld ones
  // instead.
  void hold_unchecked(RepositoryChanges& repository) {
    for (GitChange& one : repository.changes) {
      if (one.change.goes_ahead() && may_name_program(one.part))
        one.change.held = one.part == GitPart::config ? Reason::git_config : Reason::git_hook;
    }
    hold(repository, Reason::lost);
  }

  void hold(RepositoryChanges& repository, Reason reason) {
    for (GitChange& one : repository.changes) {
      if (one.change.goes_ahead()) one.change.held = reason;
    }
    const auto folder = changes_.find(repository.common);
    if (folder != changes_.end() && !folder->second.before && folder->second.goes_ahead())
      folder->second.held = reason;
  }

  const GuardInputs& in_;
  Staging& staging_;
  Changes& changes_;
  GuardFindings& findings_;
  PathGuard paths_;
  GitGuard git_;
  LinkGuard links_;
  std::map<std::string, RepositoryChanges> repositories_;
};

}  // namespace

void guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings& findings) {
  Guard(inputs, staging, changes, findings).run();
}

WithheldArrivals find_withheld_arrivals(const GuardInputs& inputs, Staging& staging, Changes changes) {
  GuardFindings unused;
  return Guard(inputs, staging, changes, unused).foresee();
}

Result<std::optional<std::string>> Restager::read(const Change& change, std::size_t limit) const {
  if (change.after->size > limit) return std::nullopt;
  // Each name of a hard-linked file counts in full against the disk limit. Links cost nothing to send, so a
  // guest could otherwise have one large file read and rewritten without bound.
  if (in_.received.linked.contains(change.content)) TRY(staging_.allowance().count_bytes(change.after->size));
  return TRY(read_beneath(staging_.folder(), change.content, limit));
}

std::optional<std::string> Restager::read_host(std::string_view path, std::size_t limit) const {
  auto content = read_beneath(in_.packed.root.get(), path, limit);
  return content ? std::optional(*std::move(content)) : std::nullopt;
}

Result<> Restager::replace(Change& change, std::string_view content) const {
  std::string hash = sha256(content);
  if (hash == change.after->sha256) return {};
  if (content.size() > change.after->size)
    TRY(staging_.allowance().count_bytes(content.size() - change.after->size));
  change.content = TRY(staging_.add_file(content));
  change.after->size = content.size();
  change.after->sha256 = std::move(hash);
  return {};
}

void Restager::keep_original(const std::string& path, Change& change) const {
  Change& original = findings_.originals[path] = change;
  original.held = Reason::git_config;
  change.made_plain = true;
}

void Restager::base_on_host(const std::string& path, Change& change, std::string_view content) const {
  const auto status = status_beneath(in_.packed.root.get(), path);
  if (!status) return;
  change.before = Node{Kind::file, safe_mode(Kind::file, status->st_mode), status->st_mtim, content.size(),
                       sha256(content)};
  if (change.after) change.after->mode = change.before->mode;
}

}  // namespace mayfly::writeback
