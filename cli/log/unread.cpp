#include "cli/log/unread.h"

#include <ranges>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_proposed = 5;

struct Part {
  void add(std::uint64_t more_files, std::uint64_t more_bytes) {
    files += more_files;
    bytes += more_bytes;
  }
  std::string text() const {
    return fmt::format("{} file{}, {}", files, files == 1 ? "" : "s", format_size(bytes));
  }

  std::uint64_t files = 0, bytes = 0;
};

void add_with_folders(std::set<std::string>& all, std::string path) {
  while (path.starts_with('/') && all.insert(path).second) path = parent_path(path);
}

// The paths of these facts, and every folder above them.
std::set<std::string> with_folders(const LoggedRun& run, std::initializer_list<Fact> facts) {
  std::set<std::string> all;
  for (const Fact fact : facts) {
    for (const auto& path : run.facts[fact]) add_with_folders(all, path);
  }
  return all;
}

// The mount's own path is compared as text, and the rest is a glob.
std::string as_glob(const std::string& path, std::size_t mount_size) {
  std::string glob = path.substr(0, mount_size);
  for (const char c : path.substr(mount_size)) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) glob += '\\';
    glob += c;
  }
  return glob;
}

}  // namespace

void UnreadFiles::add(const Json& record) {
  run_.add(record);
  if (field_text(record, "event") != "file_in") return;
  const std::string path = path_of(record);
  if (field_text(record, "type") == "symlink") {
    links_[path] = workspace::resolve_text(parent_path(path), field_text(record, "target"));
  } else if (field_count(record, "size") > 0) {
    sizes_[path] = field_count(record, "size");
  }
}

Words UnreadFiles::notes() {
  if (run_.mounts.empty()) return {};
  if (run_.reason.empty()) return {"the run's log has no end, so no smaller working set is proposed"};
  if (sizes_.empty() && std::ranges::count(run_.mounts | std::views::values, "") > 0)
    return {
        "only the machine that sent this run's mounts knows their files, and can propose a smaller working "
        "set"};
  run_.finish({});
  const auto is_folder = [](const std::string& path) { return path.ends_with('/'); };
  if (std::ranges::any_of(run_.facts[Fact::maybe_read], is_folder))
    return {"the log does not have all of this run's reads, so no smaller working set is proposed"};
  const auto read = with_folders(run_, {Fact::read, Fact::maybe_read});
  auto used = with_folders(run_, {Fact::read, Fact::maybe_read, Fact::written});
  // Following a symlink leaves no record, so one counts as used if what it leads to was.
  for (const auto& [link, target] : links_) {
    if (read.contains(target)) add_with_folders(used, link);
  }

  std::map<std::string, Part> unread_mounts, unread_parts;
  for (const auto& [path, size] : sizes_) {
    std::string mount = path, top;
    for (; !run_.mounts.contains(mount) && mount.size() > 1; mount = parent_path(mount)) {
      if (!used.contains(mount)) top = mount;
    }
    if (!run_.mounts.contains(mount) || is_within(mount, workspace::linked_git_folder)) continue;
    if (!read.contains(mount)) unread_mounts[mount].add(1, size);
    // A repository must stay whole, and a name must be one that can be shown and typed.
    if (used.contains(mount) && !top.empty() && top.find("/.git/") == std::string::npos &&
        printable(top) == top && top.find("\\x") == std::string::npos)
      unread_parts[as_glob(top, mount.size())].add(1, size);
  }

  Words notes;
  for (const auto& [mount, part] : unread_mounts) {
    notes.push_back(fmt::format("the mount at {} ({}) was never read{}", mount, part.text(),
                                used.contains(mount) ? ", though it was used" : ""));
  }
  std::vector<std::pair<std::string, Part>> largest(unread_parts.begin(), unread_parts.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& entry) { return entry.second.bytes; });
  largest.resize(std::min(largest.size(), max_proposed));
  Part all;
  Words flags;
  for (const auto& [path, part] : largest) {
    all.add(part.files, part.bytes);
    flags.push_back("--exclude " + shell_quote(path));
  }
  if (!flags.empty())
    notes.push_back(fmt::format("to leave out what was never read ({}): {}", all.text(), join(flags, " ")));
  if (!notes.empty())
    notes.emplace_back("a task may still need a file that it only lists, an empty one, or a place to write");
  return notes;
}

}  // namespace mayfly::cli
