#include "sandbox/workspace/guards.h"

#include <algorithm>

#include "base/files.h"
#include "base/sha256.h"
#include "base/text.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_guard.h"
#include "sandbox/workspace/git_index.h"
#include "sandbox/workspace/link_guard.h"

namespace mayfly::workspace {
namespace {

// Far more than a new repository's config or a rebase's plan needs.
constexpr std::size_t max_guest_text_bytes = 256 * KiB;

// `git rebase --continue` runs the plan's exec lines.
bool plans_a_command(std::string_view plan) {
  const auto lines = split_lines(plan);
  return std::any_of(lines.begin(), lines.end(), [](std::string_view line) {
    return trim(line).starts_with('x') || trim(line).starts_with("exec");
  });
}

class Guard {
 public:
  Guard(const GuardInputs& inputs, Staging& staging)
      : in_(inputs),
        root_(inputs.packed.root.get()),
        staging_(staging),
        git_(inputs.packed.mount, root_, inputs.baseline, inputs.received),
        links_(inputs.packed, inputs.baseline, inputs.received) {
    const std::string root = inputs.packed.mount.root();
    for (const auto& [host_path, reason] : inputs.protected_paths) {
      if (const auto path = path_under(host_path, root)) trusted_.emplace(*path, reason);
    }
  }

  Result<> run(Changes& changes) {
    Result<> status;
    for (auto it = changes.begin(); it != changes.end();) {
      auto& [path, change] = *it;
      if (!retarget(path, change)) {
        it = changes.erase(it);
        continue;
      }
      change.git_dir = git_.outermost(path);
      const auto folder = changes.find(folder_of(path));
      // What is in a folder cannot arrive without the folder.
      if (folder != changes.end() && !folder->second.goes_ahead() && change.after &&
          (!folder->second.before || folder->second.changes_kind())) {
        change.held = folder->second.held;
        change.held_with_folder = true;
      } else {
        change.held = judge(path, change);
      }
      const auto remains = restage(path, change);
      if (!remains) status = Failure(remains.error());
      it = remains.value_or(false) ? std::next(it) : changes.erase(it);
    }
    return status;
  }

 private:
  // Returns whether there is still a change.
  bool retarget(const std::string& path, Change& change) const {
    if (!change.after || change.after->kind != Kind::symlink) return true;
    change.after = symlink_node(links_.host_target(path, change.after->target), change.after->mtime);
    return !change.before || !change.before->same(*change.after);
  }

  Reason judge(const std::string& path, const Change& change) {
    if (const Reason reason = judge_name(path, change); reason != Reason::none) return reason;
    if (change.after && change.after->kind == Kind::special) return Reason::special_file;
    if (change.after && change.after->kind == Kind::symlink) {
      if (const Reason reason = links_.judge(path, change.after->target); reason != Reason::none)
        return reason;
    }
    for (const GitRuling& ruling : {git_.judge(path, change), judge_trusted(path, change)}) {
      if (ruling.reason != Reason::none && !included(path, ruling.guarded)) return ruling.reason;
    }
    return runs_commands(path, change) && !included(path, path) ? Reason::git_hook : Reason::none;
  }

  Reason judge_name(std::string_view path, const Change& change) const {
    if (name_of(path).starts_with(journal_prefix)) return Reason::mayfly_state;
    const Filter& filter = in_.packed.filter;
    const bool is_folder = (change.after ? change.after : change.before)->is_directory();
    const Reason by_name =
        is_folder && filter.includes_beneath(path) ? Reason::none : filter.judge_path(path, is_folder).reason;
    const auto& withheld = in_.packed.manifest.withheld;
    for (auto above = path; !above.empty(); above = folder_of(above)) {
      const auto found = withheld.find(above);
      if (found == withheld.end() || (found->second.in_part && by_name == Reason::none)) continue;
      const Reason reason = found->second.reason;
      return reason == Reason::mount_point || reason == Reason::excluded ? reason : Reason::withheld_in;
    }
    // A credential file that the task made, where the host had none, is the task's work.
    return by_name == Reason::excluded ? by_name : Reason::none;
  }

  GitRuling judge_trusted(std::string_view path, const Change& change) const {
    const bool only_a_folder = change.after && change.after->is_directory() && !change.changes_kind();
    for (const auto& [trusted, reason] : trusted_) {
      if (path_under(to_lower(path), to_lower(trusted))) {
        return only_a_folder ? GitRuling{} : GitRuling{reason, path.substr(0, trusted.size())};
      }
      const bool is_link = change.after && change.after->kind == Kind::symlink;
      if (is_link && path_under(trusted, path)) return {reason, path};
    }
    return {};
  }

  bool runs_commands(std::string_view path, const Change& change) const {
    if (!change.git_dir || change.content.empty() || to_lower(name_of(path)) != "git-rebase-todo")
      return false;
    const auto plan = read_staged(change, max_guest_text_bytes);
    return !plan || plans_a_command(*plan);
  }

  // The guest chooses the names of folders, so a pattern counts only from the guarded one down.
  bool included(std::string_view path, std::string_view guarded) const {
    for (; !path.empty() && path.size() >= guarded.size(); path = folder_of(path)) {
      if (in_.packed.filter.includes(path)) return true;
    }
    return false;
  }

  // Returns whether there is still a change.
  Result<bool> restage(const std::string& path, Change& change) {
    if (change.content.empty() || change.held_with_folder || !git_.is_git_dir(folder_of(path))) return true;
    if (name_of(path) == "index" && change.goes_ahead()) return restage_index(path, change);
    const bool is_new = change.before ? in_.baseline.from_guest(path) : !status_beneath(root_, path);
    const bool in_guarded_place =
        git_.judge(path, change).guarded != path || judge_trusted(path, change).reason != Reason::none;
    if (name_of(path) != "config" || change.held != Reason::git_config || !is_new || in_guarded_place)
      return true;
    const auto text = read_staged(change, max_guest_text_bytes);
    if (!text && text.error().errnum == EFBIG) return true;
    const GitConfig config = parse_git_config(TRY(text));
    const GitConfig plain = plain_git_config(config);
    change.held = Reason::none;
    change.made_plain = plain != config;
    TRY(replace_content(change, format_git_config(plain)));
    return !change.before || !change.before->same_but_for_time(*change.after);
  }

  // The marks that hid withheld files from the guest's git must not hide them from the host's.
  Result<bool> restage_index(const std::string& path, Change& change) {
    auto index = read_staged(change, max_git_index_bytes);
    if (!index) return in_context(path, index.error());
    change.after->staged_digest = staged_digest(*index);
    if (change.before && change.before->staged_digest == change.after->staged_digest) return false;
    const auto on_host = assumed_unchanged(read_beneath(root_, path, max_git_index_bytes).value_or(""));
    if (assume_unchanged(*index, [&](std::string_view entry) { return on_host.contains(entry); })) {
      TRY(replace_content(change, *index));
    }
    return true;
  }

  // Hard links cost nothing to send, so each name that is read, and perhaps rewritten, pays in full.
  Result<std::string> read_staged(const Change& change, std::size_t limit) const {
    if (in_.received.linked.contains(change.content))
      TRY(staging_.allowance().count_bytes(change.after->size));
    return read_beneath(staging_.folder(), change.content, limit);
  }

  Result<> replace_content(Change& change, std::string_view content) {
    if (content.size() > change.after->size)
      TRY(staging_.allowance().count_bytes(content.size() - change.after->size));
    auto [name, file] = TRY(staging_.add());
    TRY(write_all(file.get(), content));
    change.content = name;
    change.after->size = content.size();
    change.after->sha256 = sha256(content);
    return {};
  }

  const GuardInputs& in_;
  int root_;
  Staging& staging_;
  GitGuard git_;
  LinkGuard links_;
  std::map<std::string, Reason> trusted_;
};

}  // namespace

Result<> guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings&) {
  return Guard(inputs, staging).run(changes);
}

}  // namespace mayfly::workspace
