#include "writeback/uncover_guard.h"

#include <algorithm>

#include "agent/mounts/change_stream.h"
#include "lib/base/text.h"
#include "lib/git/index.h"
#include "workspace/git/ignore_rules.h"
#include "workspace/git/layout.h"
#include "workspace/git/names.h"

namespace mayfly::writeback {
namespace {

// Lines at the end that negate nothing can only ignore more.
bool only_adds(std::string_view before, std::string_view after) {
  return after.starts_with(before) && (before.empty() || before.ends_with('\n')) &&
         after.find('!', before.size()) == std::string_view::npos;
}

// There are three ways to uncover a file: by the rules, by the index, and by where a repository starts.
class UncoverGuard {
 public:
  UncoverGuard(const Job& job, const PackedMount& packed, const Staging& staging, Plan& plan)
      : context_(*job.ignoring),
        packed_(packed),
        root_(packed.root.get()),
        staging_(staging),
        plan_(plan),
        now_(packed.mount, root_, context_, staging.path()) {}

  void run() {
    std::map<std::string, std::string> edits;  // by path
    for (const auto& [path, change] : plan_.changes) {
      if (!change.goes_ahead() || change.incidental) continue;
      // Names are compared as the most lenient filesystem would.
      const std::string name = fold_name(name_of(path));
      const bool comes_or_goes = !change.before || !change.after || change.changes_kind();
      if (name == agent::ignore_file_name) {
        if (!packed_.filter.includes(path)) edits.emplace(path, rules_after(change));
      } else if (name == "index" && change.git_dir && change.after) {
        check_index(path, change);
      } else if (comes_or_goes && name == ".git") {
        check_repository(path);
      } else if (comes_or_goes && name == "head" && fold_name(name_of(folder_of(path))) == ".git") {
        check_repository(std::string(folder_of(path)));
      }
    }
    check_rules(edits);
  }

 private:
  // Git reads no rules from a symlink or a folder, nor from a file that its user may not read.
  std::string rules_after(const Change& change) const {
    if (!change.after || change.after->kind != Kind::file || (change.after->mode & S_IRUSR) == 0) return "";
    return read_beneath(staging_.folder(), change.content, max_ignore_file_bytes).value_or("");
  }

  // A rule may move from one file to another, so the edits pass if they do no harm together. Otherwise those
  // that do harm alone are held, and then all if the rest still do.
  void check_rules(std::map<std::string, std::string> edits) {
    if (!is_harmful(edits)) return;
    std::erase_if(edits, [&](const auto& edit) {
      const bool is_held = is_harmful({edit});
      if (is_held) hold(edit.first, edit.first);
      return is_held;
    });
    if (!is_harmful(edits)) return;
    for (const auto& [path, text] : edits) hold(path, path);
  }

  bool is_harmful(const std::map<std::string, std::string>& by_path) {
    IgnoreRules::Edits edits;
    std::set<std::string> to_search;
    for (const auto& [path, text] : by_path) {
      const std::string folder(folder_of(path));
      if (!status_beneath(root_, folder)) continue;
      const auto before = read_ignore_file(root_, folder);
      const bool may_ignore_less = !before || !only_adds(*before, text);
      // Git may or may not read a file whose name is spelled otherwise, so the worse of the two is assumed.
      if (name_of(path) != agent::ignore_file_name) {
        if (may_ignore_less && is_so(uncovers(folder, nullptr))) return true;
        continue;
      }
      edits.emplace(folder, text);
      if (may_ignore_less) to_search.insert(folder);
    }
    return std::ranges::any_of(to_search, [&](const std::string& folder) {
      IgnoreRules after(packed_.mount, root_, context_, staging_.path(), within_repository(edits, folder));
      return is_so(uncovers(folder, &after));
    });
  }

  // A new rule further out may ignore a whole repository, but the git that runs inside it would not know.
  IgnoreRules::Edits within_repository(IgnoreRules::Edits edits, std::string_view top) const {
    while (!top.empty() && !status_beneath(root_, join_path(top, ".git"))) top = folder_of(top);
    std::erase_if(edits, [&](const auto& edit) { return !path_under(edit.first, top); });
    return edits;
  }

  // A repository that comes has none of the rules around it, and one that goes takes its own along.
  void check_repository(const std::string& git_dir) {
    if (!packed_.filter.includes(git_dir) && is_so(uncovers(std::string(folder_of(git_dir)), nullptr)))
      hold(git_dir, git_dir);
  }

  // The rest of the repository is held with its index, since its commits may have the path as well.
  void check_index(const std::string& path, const Change& change) {
    const std::string git_dir = join_path(packed_.mount.host, folder_of(path));
    const std::string linked = read_host_file(git_dir + "/gitdir");
    const std::string work_tree = linked.empty() ? work_tree_of(git_dir, read_git_config(git_dir + "/config"))
                                                 : parent_path(resolve_on_host(git_dir, trim(linked)));
    const auto index =
        parse_git_index(read_beneath(staging_.folder(), change.content, max_git_index_bytes).value_or(""));
    if (!index || packed_.filter.includes(path)) return;
    const std::vector<std::string> tracked = read_tracked_paths(git_dir);
    for (const IndexEntry& entry : index->entries) {
      if (std::ranges::binary_search(tracked, entry.path) ||
          !is_so(has_ignored(join_path(work_tree, entry.path))))
        continue;
      plan_.findings.notes.push_back(
          fmt::format("{} cannot come back while it tracks {:.200}, which is an ignored file of yours; `git "
                      "rm --cached` it there",
                      packed_.mount.guest_path(*change.git_dir), entry.path));
      return hold(*change.git_dir, path);
    }
  }

  // Whether the host has an ignored entry at this absolute path. The rules of a work tree outside this mount
  // cannot be read. There it goes by the last packing, and if there was none, any untracked entry counts.
  Result<bool> has_ignored(const std::string& on_host) {
    Status status{};
    if (::lstat(on_host.c_str(), &status) != 0) return false;
    if (const auto inside = path_under(on_host, packed_.mount.host))
      return now_.keeps_out(packed_.filter, *inside, S_ISDIR(status.st_mode));
    bool is_mounted = false;
    for (const auto& [folder, ignored] : context_.elsewhere) {
      const auto inside = path_under(on_host, folder);
      is_mounted |= inside.has_value();
      for (std::string_view above = inside.value_or(""); !above.empty(); above = folder_of(above)) {
        if (ignored.contains(above)) return true;
      }
    }
    return !is_mounted;
  }

  // Whether the host has a file in this folder that is ignored now, and not by the rules `after`. Null stands
  // for rules that ignore nothing.
  Result<bool> uncovers(const std::string& folder, IgnoreRules* after) {
    const auto status = status_beneath(root_, folder);
    if (!status || !S_ISDIR(status->st_mode)) return false;
    const auto names = list_beneath(root_, folder);
    if (!names) return names.error().errnum == EACCES ? Result<bool>(false) : Failure(names.error());
    for (const auto& name : *names) {
      const std::string path = join_path(folder, name);
      const auto entry = status_beneath(root_, path);
      if (!entry || name.starts_with(journal_prefix)) continue;
      const bool is_folder = S_ISDIR(entry->st_mode);
      const bool was_ignored = TRY(now_.ignores(path, is_folder));
      if (was_ignored ? after != nullptr && TRY(after->ignores(path, is_folder)) : name == ".git") continue;
      if (is_folder ? TRY(uncovers(path, after)) : was_ignored) return true;
    }
    return false;
  }

  // What cannot be checked is held.
  bool is_so(const Result<bool>& answer) {
    if (!answer) plan_.findings.notes.push_back(answer.error().message);
    return answer.value_or(true);
  }

  // Holds the changes at `top` and beneath it. Only the one that is to blame is named.
  void hold(const std::string& top, const std::string& blamed) {
    const bool is_named = plan_.changes.contains(blamed) && !plan_.changes.at(blamed).incidental;
    for (auto it = plan_.changes.lower_bound(top); it != plan_.changes.end() && it->first.starts_with(top);
         ++it) {
      auto& [path, change] = *it;
      if (!path_under(path, top) || !change.goes_ahead()) continue;
      change.held = Reason::uncovers_ignored;
      change.held_with_folder = is_named && path != blamed;
    }
  }

  const IgnoreContext& context_;
  const PackedMount& packed_;
  int root_;
  const Staging& staging_;
  Plan& plan_;
  IgnoreRules now_;
};

}  // namespace

void hold_what_uncovers(const Job& job, const PackedMount& packed, const Staging& staging, Plan& plan) {
  if (job.ignoring) UncoverGuard(job, packed, staging, plan).run();
}

}  // namespace mayfly::writeback
