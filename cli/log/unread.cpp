#include "cli/log/unread.h"

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "workspace/mounts.h"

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

// The paths of these facts, and every folder above them.
std::set<std::string> with_folders(const LoggedRun& run, std::initializer_list<Fact> facts) {
  std::set<std::string> all;
  for (const Fact fact : facts) {
    for (std::string path : run.facts[fact]) {
      while (path.starts_with('/') && all.insert(path).second) path = parent_path(path);
    }
  }
  return all;
}

}  // namespace

void UnreadFiles::add(const Json& record) {
  run_.add(record);
  if (field_text(record, "event") == "file_in" && !record.contains("type") && field_count(record, "size") > 0)
    sizes_[field_text(record, "path")] = field_count(record, "size");
}

Words UnreadFiles::notes() {
  run_.finish();
  const auto is_folder = [](const std::string& path) { return path.ends_with('/'); };
  if (std::ranges::any_of(run_.facts[Fact::maybe_read], is_folder))
    return {"the log does not have all of this run's reads, so no smaller working set is proposed"};
  const auto read = with_folders(run_, {Fact::read, Fact::maybe_read});
  const auto used = with_folders(run_, {Fact::read, Fact::maybe_read, Fact::written});

  std::map<std::string, Part> unread_mounts, unread_parts;
  for (const auto& [path, size] : sizes_) {
    std::string mount = path, top;
    for (; !run_.mounts.contains(mount) && mount.size() > 1; mount = parent_path(mount)) {
      if (!used.contains(mount)) top = mount;
    }
    if (!run_.mounts.contains(mount) || is_within(mount, workspace::linked_git_folder)) continue;
    if (!read.contains(mount)) unread_mounts[mount].add(1, size);
    // A repository must stay whole.
    if (used.contains(mount) && !top.empty() && top.find("/.git/") == std::string::npos)
      unread_parts[top].add(1, size);
  }

  Words notes;
  for (const auto& [mount, part] : unread_mounts) {
    notes.push_back(fmt::format("the mount at {} ({}) was never read{}", mount, part.text(),
                                used.contains(mount) ? ", though it was written to" : ", so its -v may go"));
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
    notes.emplace_back("a task may need a file that it only lists, and another run may read more");
  return notes;
}

}  // namespace mayfly::cli
