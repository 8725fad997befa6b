#include "writeback/git/history.h"

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/git/config.h"
#include "workspace/path_guard.h"
#include "workspace/paths.h"
#include "writeback/git/files_out.h"

namespace mayfly::writeback {
namespace {

constexpr std::size_t max_listed_commits = 2000;
constexpr std::size_t max_notes = 8;
constexpr std::size_t max_records = 10'000;

std::string lines_of(const ObjectIds& ids, std::string_view prefix = "") {
  std::string lines;
  for (const std::string& id : ids) lines.append(prefix).append(id).append("\n");
  return lines;
}

// As git's own check after a fetch does (connected.c).
Result<ScratchRepository::Answer> walk(ScratchRepository& scratch, const History& history,
                                       std::vector<std::string> options) {
  std::vector<std::string> arguments = {"rev-list", "--ignore-missing"};
  if (history.is_partial) {
    arguments.insert(arguments.begin(), {"-c", "remote.origin.promisor=true"});
    arguments.emplace_back("--exclude-promisor-objects");
  }
  std::ranges::move(options, std::back_inserter(arguments));
  arguments.emplace_back("--stdin");
  return scratch.git(std::move(arguments), lines_of(history.tips) + lines_of(history.hosts_tips, "^"));
}

void add_loose_tips(int root, const std::string& path, ObjectIds& ids) {
  const auto folder = open_beneath(root, path, O_PATH | O_DIRECTORY);
  if (!folder) {
    const auto id = ref_target(read_beneath(root, path, KiB).value_or(""));
    if (id && !id->empty()) ids.insert(*id);
    return;
  }
  for (const auto& name : list_directory(".", folder->get()).value_or(std::vector<std::string>()))
    add_loose_tips(root, join_path(path, name), ids);
}

// The host paths of a repository's work trees, as its git folder names them. The main one is first.
std::vector<std::string> work_trees_of(const PackedMount& packed, std::string_view common) {
  const auto read = [&](const std::string& path) {
    return read_beneath(packed.root.get(), join_path(common, path), max_git_config_bytes).value_or("");
  };
  const std::string git_dir = join_path(packed.mount.root(), common);
  const std::string set = git_value(parse_git_config(read("config")), "core", "worktree");
  std::vector<std::string> trees = {
      resolve_text(git_dir, set.empty() && name_of(git_dir) == ".git" ? ".." : set)};
  const auto linked = list_beneath(packed.root.get(), join_path(common, "worktrees"));
  for (const auto& name : linked.value_or(std::vector<std::string>())) {
    const std::string record = "worktrees/" + name;
    trees.push_back(parent_path(resolve_text(join_path(git_dir, record), trim(read(record + "/gitdir")))));
  }
  return trees;
}

std::string note_for(const GuardedInCommit& found) {
  return fmt::format("{} changes the guarded file {}; review it before a checkout puts it in place",
                     found.commit == "index" ? "git's index" : "commit " + found.commit, found.path);
}

}  // namespace

Result<std::string> find_gap(ScratchRepository& scratch, const History& history) {
  ObjectIds named = history.tips;
  if (!history.is_partial) named.insert(history.staged.begin(), history.staged.end());
  if (named.empty()) return "";
  const auto found =
      TRY(scratch.git({"cat-file", "--buffer", "--batch-check=%(objectname)"}, lines_of(named)));
  if (!found.ok) return found.text;
  // An object that is there is answered with its whole id and nothing else.
  for (const auto line : split_lines(found.text)) named.erase(std::string(line));
  if (!named.empty()) return fmt::format("the object {} is missing", *named.begin());
  if (history.tips.empty()) return "";
  const auto walked = TRY(walk(scratch, history, {"--objects", "--quiet"}));
  return walked.ok ? "" : "its history is not whole: " + walked.text;
}

Result<NewCommits> list_new_commits(ScratchRepository& scratch, const History& history) {
  if (history.tips.empty()) return {};
  const auto commits = TRY(walk(scratch, history, {fmt::format("--max-count={}", max_listed_commits)}));
  if (!commits.ok || commits.text.empty()) return NewCommits{.is_complete = commits.ok};
  const auto diffs = TRY(scratch.git(
      {"diff-tree", "--stdin", "-z", "--raw", "-r", "-c", "--root", "--no-renames"}, commits.text));
  NewCommits found{.is_complete = diffs.ok && split_lines(commits.text).size() < max_listed_commits};
  if (!diffs.ok) return found;
  // A commit's id is followed by two fields for each file: its modes and ids after a colon, and its path.
  const auto fields = split(diffs.text, '\0');
  std::string_view commit;
  for (std::size_t i = 0; i + 1 < fields.size(); ++i) {
    if (!fields[i].starts_with(':')) {
      commit = fields[i];
      continue;
    }
    const bool is_link = fields[i].find(" 120000 ") != std::string::npos;
    found.files.push_back({std::string(commit), std::string(fields[++i]), is_link});
  }
  return found;
}

ObjectIds read_tips(int root, std::string_view git_dir) {
  const auto packed = read_beneath(root, join_path(git_dir, "packed-refs"), max_git_text_bytes);
  ObjectIds ids = parse_packed_refs(packed.value_or("")).value_or(PackedRefs()).ids();
  for (const char* name : {"HEAD", "refs"}) add_loose_tips(root, join_path(git_dir, name), ids);
  return ids;
}

void warn_of_guarded_files(const GuardInputs& inputs, const Changes& changes, std::string_view common,
                           const std::vector<CommittedFile>& files, GuardFindings& findings) {
  if (files.empty()) return;
  const Mount& mount = inputs.packed.mount;
  const auto trees = work_trees_of(inputs.packed, common);
  const auto in_mount = path_under(trees.front(), mount.root());
  std::vector<PathGuard> guards;
  guards.reserve(trees.size());
  for (const std::string& tree : trees) guards.emplace_back(tree, inputs.protected_paths);

  const auto reason_for = [&](const CommittedFile& file, const std::string& path) {
    for (PathGuard& guard : guards) {
      const Ruling ruling = guard.judge(file.path, file.is_link);
      const auto guarded = path.substr(0, path.size() - file.path.size() + ruling.guarded.size());
      if (ruling && !inputs.packed.filter.includes_from(guarded, path)) return ruling.reason;
    }
    const auto change = in_mount && file.is_link ? changes.find(path) : changes.end();
    const Reason held = change == changes.end() ? Reason::none : change->second.held;
    return held == Reason::symlink_outside || held == Reason::withheld_in ? held : Reason::none;
  };

  std::set<std::string_view> named;
  for (const CommittedFile& file : files) {
    const std::string path = join_path(in_mount.value_or(""), file.path);
    const Reason reason = reason_for(file, path);
    if (reason == Reason::none) continue;
    const bool is_first = named.insert(file.path).second;
    if (!is_first && file.commit == "index") continue;
    const GuardedInCommit found{in_mount ? mount.guest_path(path) : path, file.commit, reason};
    if (is_first && named.size() <= max_notes) findings.notes.push_back(note_for(found));
    if (findings.committed.size() < max_records) findings.committed.push_back(found);
  }
  if (named.size() > max_notes) {
    findings.notes.push_back(fmt::format("commits in {} change {} more guarded files, which the log names",
                                         mount.guest_path(common), named.size() - max_notes));
  }
}

}  // namespace mayfly::writeback
