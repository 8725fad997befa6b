#include "workspace/git/names.h"

#include <algorithm>
#include <vector>

#include "lib/base/text.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

using Names = std::vector<std::string_view>;

constexpr std::string_view id_lists =
    "ORIG_HEAD FETCH_HEAD MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE MERGE_AUTOSTASH "
    "shallow";
constexpr std::string_view messages = "COMMIT_EDITMSG MERGE_MSG MERGE_MODE SQUASH_MSG";
constexpr std::string_view operation_folders = "rebase-merge rebase-apply sequencer";

// In those folders, from git's sequencer.c, builtin/rebase.c and builtin/am.c.
constexpr std::string_view operation_texts =
    "abort-safety allow_rerere_autoupdate amend applying author-script autostash cdate_is_adate "
    "current-fixups dirtyindex done drop_redundant_commits dropped end final-commit git-rebase-todo.backup "
    "head head-name ignore_date info interactive keep keep_redundant_commits last message message-fixup "
    "message-squash messageid msg msgnum next no-reschedule-failed-exec onto orig-head original-commit patch "
    "quiet quoted-cr rebasing refs-to-delete reschedule-failed-exec rewritten rewritten-list "
    "rewritten-pending scissors sign signoff squash-onto stopped-sha threeway update-refs utf8 verbose";

// Git makes these anew when it needs them, or does without.
constexpr std::string_view caches =
    "description branches gc.log gc.pid rr-cache MERGE_RR TAG_EDITMSG NOTES_EDITMSG EDIT_DESCRIPTION";

constexpr GitName refuse(Reason reason) { return {GitPart::refused, reason}; }

bool consists_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

bool is_hex(std::string_view text) { return consists_of(text, "0123456789abcdef"); }

bool is_fan_out(std::string_view name) { return name.size() == 2 && is_hex(name); }

GitName classify_object(const Names& names) {
  const std::string_view name = names.back();
  if (fold_name(name).ends_with("alternates")) return refuse(Reason::git_pointer);
  if (names.size() != 3) return refuse(Reason::git_housekeeping);
  if (is_fan_out(names[1]) && is_object_id(std::string(names[1]).append(name)))
    return {GitPart::loose_object};
  const auto dot = name.find('.');
  const auto dash = name.find('-');
  // `git maintenance` calls its packs loose-ID.
  if (names[1] == "pack" && dash < dot && dot != std::string_view::npos &&
      among(name.substr(0, dash), "pack loose") && is_object_id(name.substr(dash + 1, dot - dash - 1))) {
    if (name.substr(dot) == ".pack") return {GitPart::pack};
    if (name.substr(dot) == ".idx") return {GitPart::pack_index};
    if (name.substr(dot) == ".promisor") return {GitPart::promisor_mark};
  }
  return refuse(Reason::git_housekeeping);
}

GitName classify_lfs(const Names& names) {
  const bool is_object = names.size() == 5 && names[1] == "objects" && names[4].size() == 64 &&
                         is_hex(names[4]) && names[2] == names[4].substr(0, 2) &&
                         names[3] == names[4].substr(2, 2);
  return is_object ? GitName{GitPart::lfs_object} : refuse(Reason::git_housekeeping);
}

GitName classify_operation(std::string_view name) {
  if (among(name, "git-rebase-todo todo")) return {GitPart::plan};
  if (name == "strategy") return {GitPart::strategy};
  if (name == "strategy_opts") return {GitPart::strategy_options};
  if (name == "opts") return {GitPart::sequencer_options};
  if (name == "apply-opt") return {GitPart::apply_options};
  if (among(name, operation_texts) || consists_of(name, "0123456789")) return {GitPart::text};
  return refuse(name == "patch-merge-index" ? Reason::git_housekeeping : Reason::git_other);
}

// Picks the reason to report for a path that is not on the allow-list. It cannot let a path through.
Reason reason_to_refuse(const Names& names) {
  const std::string first = fold_name(names.front());
  if (first == "hooks")
    return names.back().ends_with(".sample") ? Reason::git_housekeeping : Reason::git_hook;
  if (among(first, "config config.worktree remotes")) return Reason::git_config;
  if (among(first, "commondir gitdir")) return Reason::git_pointer;
  if (first == "worktrees") return Reason::git_worktree;
  const bool is_cache = among(names.front(), caches) || first.starts_with("sharedindex.") ||
                        first == guest_attributes_file || first == guest_excludes_file ||
                        (first == "info" && names.back() == "refs");
  return is_cache ? Reason::git_housekeeping : Reason::git_other;
}

}  // namespace

Reason reason_to_keep_out(std::string_view path) {
  const std::string_view name = name_of(path);
  // git-lfs and git-annex keep logs and logins beside their objects, so only the objects enter.
  if (among(folder_of(path), "lfs annex")) return name == "objects" ? Reason::none : Reason::git_private;
  if (name != path) return Reason::none;
  if (name == "git-crypt") return Reason::credential;
  const bool is_gits =
      among(name,
            "HEAD objects refs packed-refs reftable logs index config config.worktree hooks info modules "
            "worktrees commondir gitdir locked lfs annex") ||
      among(name, id_lists) || among(name, messages) || among(name, operation_folders) ||
      among(name, caches) || name.starts_with("BISECT_") || name.starts_with("sharedindex.");
  return is_gits ? Reason::none : Reason::git_private;
}

GitName classify_git_file(std::string_view path) {
  // A killed git leaves these behind, and the host's git would stop at them.
  if (fold_name(path).ends_with(".lock")) return refuse(Reason::git_lock);
  const Names names = split(path, '/');
  if (path == "HEAD" || (is_ref_name(path) && !is_replacement_ref(path))) return {GitPart::ref};
  if (path == "packed-refs") return {GitPart::packed_refs};
  if (path == "index") return {GitPart::index};
  if (path == "config") return {GitPart::config};
  if (among(path, id_lists)) return {GitPart::id_list};
  if (among(path, messages)) return {GitPart::text};
  if (path == "logs/HEAD" || (names.front() == "logs" && is_ref_name(*path_under(path, "logs"))))
    return {GitPart::log};
  if (path.starts_with("objects/")) return classify_object(names);
  if (path.starts_with("lfs/")) return classify_lfs(names);
  if (names.size() == 2 && among(names.front(), operation_folders)) return classify_operation(names.back());
  return refuse(reason_to_refuse(names));
}

GitName classify_git_folder(std::string_view path) {
  if (fold_name(path).ends_with(".lock")) return refuse(Reason::git_lock);
  const Names names = split(path, '/');
  // An empty hooks or info folder does no harm, and lets each file in it be judged and logged by its name.
  if (among(path, "objects objects/pack objects/info lfs lfs/objects hooks info") ||
      among(path, operation_folders) || among(names.front(), "refs logs modules")) {
    return {GitPart::folder};
  }
  const bool fans_out = (names.size() == 2 && names[0] == "objects") ||
                        (names[0] == "lfs" && names.size() <= 4 && names[1] == "objects");
  if (fans_out && is_fan_out(names.back())) return {GitPart::folder};
  if (fold_name(names.back()).ends_with("alternates")) return refuse(Reason::git_pointer);
  return refuse(among(names.front(), "objects lfs") ? Reason::git_housekeeping : reason_to_refuse(names));
}

bool may_remove_git_path(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  if (first == "refs") return first != path && !is_replacement_ref(path);
  return among(first, "logs index packed-refs MERGE_RR") || among(first, id_lists) ||
         among(first, messages) || among(first, operation_folders) || first.starts_with("BISECT_");
}

bool is_object_id(std::string_view text) { return (text.size() == 40 || text.size() == 64) && is_hex(text); }

bool is_ref_name(std::string_view name) {
  const auto is_banned = [](unsigned char c) {
    return c <= ' ' || c == 0x7F ||
           std::string_view("~^:?*[\\").find(static_cast<char>(c)) != std::string::npos;
  };
  const auto is_bad_part = [](std::string_view part) {
    return part.empty() || part.starts_with('.') || part.ends_with(".lock");
  };
  return name.starts_with("refs/") && !name.ends_with('.') && name.find("..") == std::string::npos &&
         name.find("@{") == std::string::npos && std::ranges::none_of(name, is_banned) &&
         std::ranges::none_of(split(name, '/'), is_bad_part);
}

bool is_replacement_ref(std::string_view name) {
  const Names names = split(name, '/');
  return names.size() > 1 && fold_name(names[1]) == "replace";
}

// FAT and NTFS ignore case and trailing dots and spaces, and have a short name for `.git`.
std::string fold_name(std::string_view name) {
  std::string folded = to_lower(name.substr(0, name.find_last_not_of(". ") + 1));
  return folded == "git~1" ? ".git" : folded;
}

bool among(std::string_view word, std::string_view words) {
  for (std::size_t start = 0; start < words.size();) {
    const std::size_t end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) return true;
    start = end + 1;
  }
  return false;
}

}  // namespace mayfly::workspace
