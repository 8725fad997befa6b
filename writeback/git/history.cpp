#include "writeback/git/history.h"

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/paths.h"
#include "writeback/git/texts.h"

namespace mayfly::writeback {
namespace {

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

}  // namespace mayfly::writeback
