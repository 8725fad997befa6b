#include "writeback/git/warnings.h"

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/git/layout.h"
#include "workspace/path_guard.h"

namespace mayfly::writeback {
namespace {

constexpr std::size_t max_notes = 8;
constexpr std::size_t max_records = 10'000;

// On the host, going by the git folder alone. The main one is first.
std::vector<std::string> work_trees_of(const PackedMount& packed, std::string_view common) {
  const auto read = [&](const std::string& path) {
    return read_beneath(packed.root.get(), join_path(common, path), max_git_config_bytes).value_or("");
  };
  const std::string git_dir = join_path(packed.mount.root(), common);
  const std::string set = git_value(parse_git_config(read("config")), "core", "worktree");
  std::vector<std::string> trees = {
      resolve_text(git_dir, set.empty() && name_of(git_dir) == ".git" ? ".." : set)};
  const auto linked = open_beneath(packed.root.get(), join_path(common, "worktrees"), O_PATH | O_DIRECTORY)
                          .and_then([](const Fd& folder) { return list_directory(".", folder.get()); });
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
