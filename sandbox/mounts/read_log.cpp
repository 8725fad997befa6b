#include "sandbox/mounts/read_log.h"

#include <unistd.h>

#include "lib/base/sparse.h"
#include "workspace/paths.h"

namespace mayfly {
namespace {

using workspace::FileBlocks;

// For the paths that are held at one time. Past it, the files that came in other ways are no longer told
// apart.
constexpr std::size_t max_path_bytes = 8 * MiB;

bool has_mark(std::string_view marks, const FileBlocks& file) {
  for (std::uint64_t block = file.first; block < std::uint64_t{file.first} + file.count; ++block) {
    if ((marks[block / 8] >> block % 8 & 1) != 0) return true;
  }
  return false;
}

std::string all_of(const MountDisk& disk) {
  return disk.single_file || disk.guest_path.ends_with('/') ? disk.guest_path : disk.guest_path + "/";
}

}  // namespace

Result<std::unique_ptr<ReadLog>> ReadLog::create(const std::vector<MountDisk>& disks) {
  auto self = std::make_unique<ReadLog>();
  for (const MountDisk& disk : disks) {
    const std::uint64_t size = TRY(size_of(disk.file.get())) / page_size / 8 + 1;
    Fd marks = TRY(make_memory_file("read marks", ""));
    // A VMM that is taken over must not be able to change its size.
    if (::ftruncate(marks.get(), static_cast<off_t>(size)) != 0 ||
        ::fcntl(marks.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
      return fail_errno("cannot create a memory file");
    self->drives_.push_back({disk, std::move(marks)});
  }
  return self;
}

void ReadLog::open(BoundaryLog& log, const Home* home) {
  log_ = &log;
  home_ = home;
}

void ReadLog::restore(std::optional<workspace::SavedReads> saved, bool is_copy) {
  if (!saved || saved->files.size() != drives_.size()) return add_unseen({"/"}, is_copy);
  for (std::size_t at = 0; Drive & drive : drives_) drive.states = std::move(saved->files[at++]);
  if (!is_copy) {
    unseen_ = std::move(saved->unseen);
    return;
  }
  add_unseen({saved->unseen.begin(), saved->unseen.end()}, true);
  for (Drive& drive : drives_) {
    for (const State wanted : {read, maybe_read}) {
      if (drive.states.find(wanted) != std::string::npos)
        record_chosen(drive, {wanted == read, true},
                      [&](char state, const FileBlocks&) { return state == wanted; });
    }
  }
}

void ReadLog::record_chosen(Drive& drive, workspace::ReadFacts facts, const Choose& choose) {
  const MountDisk& disk = drive.disk;
  const std::string prefix = all_of(disk);
  std::vector<std::string> paths;
  std::size_t entry = 0, bytes = 0;
  const auto write = [&] {
    std::ranges::sort(paths);
    workspace::log_reads(*log_, std::exchange(paths, {}), facts, home_);
    bytes = 0;
  };
  const auto listed = workspace::for_each_file(disk.file.get(), [&](const FileBlocks& file) {
    if (entry == drive.states.size()) drive.states.push_back(unread);
    if (!choose(drive.states[entry++], file)) return;
    bytes +=
        sizeof(std::string) + paths.emplace_back(prefix).append(disk.single_file ? "" : file.path).size();
    if (bytes > max_path_bytes) write();
  });
  write();
  if (!listed) add_unseen({prefix});
}

void ReadLog::record(bool is_certain) {
  const std::lock_guard lock(mutex_);
  for (Drive& drive : drives_) {
    std::string marks(size_of(drive.marks.get()).value_or(0), '\0');
    if (marks.empty() || !read_at(drive.marks.get(), 0, marks)) {
      add_unseen({all_of(drive.disk)});
      continue;
    }
    if (marks == drive.seen_marks) continue;
    // The names of one file have the same blocks, which are looked at once.
    FileBlocks last;
    bool is_marked = false;
    record_chosen(drive, {is_certain}, [&](char& state, const FileBlocks& file) {
      if (state != unread) return false;
      if (file.first != last.first || file.count != last.count) is_marked = has_mark(marks, last = file);
      if (is_marked) state = is_certain ? read : maybe_read;
      return is_marked;
    });
    drive.seen_marks = std::move(marks);
  }
}

void ReadLog::add_unseen(std::vector<std::string> guest_paths, bool is_inherited) {
  if (unseen_.contains("/")) return;
  std::erase_if(guest_paths, [&](const std::string& path) { return !unseen_.insert(path).second; });
  for (const auto& path : guest_paths) unseen_bytes_ += sizeof(std::string) + path.size();
  if (unseen_bytes_ > max_path_bytes) unseen_ = {guest_paths.emplace_back("/")};
  workspace::log_reads(*log_, guest_paths, {false, is_inherited}, home_);
}

void ReadLog::record_unseen(std::vector<std::string> guest_paths) {
  const std::lock_guard lock(mutex_);
  add_unseen(std::move(guest_paths));
}

workspace::SavedReads ReadLog::save() {
  record();
  const std::lock_guard lock(mutex_);
  workspace::SavedReads saved{.unseen = unseen_};
  for (const Drive& drive : drives_) saved.files.push_back(drive.states);
  return saved;
}

}  // namespace mayfly
