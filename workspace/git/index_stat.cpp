#include "workspace/git/index_stat.h"

#include <unistd.h>

#include "agent/mounts/moves.h"
#include "lib/base/text.h"
#include "lib/git/hash.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

// Two writes that lie closer than this may get the same time.
constexpr std::uint64_t clock_tick_ns = 20'000'000;

// The guest sees a mount that has git files through an overlay.
std::uint32_t in_overlay(std::uint64_t inode) {
  return static_cast<std::uint32_t>(agent::inode_in_overlay(inode));
}

}  // namespace

PackedFiles::PackedFiles(int root, const Scan& scan, FindInode find_inode)
    : root_(root), scanned_(scan.entries.size()), find_inode_(std::move(find_inode)) {
  for (const ScanEntry& entry : scan.entries) scanned_.emplace(entry.path, &entry);
}

std::string PackedFiles::hash_as_blob(const ScanEntry& file, std::size_t hash_bytes) const {
  GitHash hash(hash_bytes);
  hash.update(fmt::format("blob {}", file.stamp.size) + '\0');
  if (S_ISLNK(file.mode)) {
    hash.update(link_beneath(root_, file.path).value_or(""));
  } else if (const auto opened = open_beneath(root_, file.path, O_RDONLY | O_NONBLOCK)) {
    std::string chunk(std::min<std::size_t>(file.stamp.size + 1, 256 * KiB), '\0');
    for (ssize_t count = 0; (count = ::read(opened->get(), chunk.data(), chunk.size())) > 0;)
      hash.update(std::string_view(chunk).substr(0, count));
  }
  return hash.finish();
}

bool PackedFiles::is_as_staged(const ScanEntry& file, const IndexEntry& entry, timespec written) const {
  const Stamp& stamp = file.stamp;
  const IndexEntry::Seen& seen = entry.seen;
  const bool has_size = seen.size == static_cast<std::uint32_t>(stamp.size);
  // The host's git saw the file as it was packed, and long enough after its last change to be sure of it.
  if (has_size && stamp.content == 0 && nanoseconds_of({seen.mtime, seen.mtime_ns}) == stamp.modified_ns &&
      nanoseconds_of({seen.ctime, seen.ctime_ns}) == stamp.changed_ns &&
      stamp.changed_ns + clock_tick_ns < nanoseconds_of(written))
    return true;
  // Git writes a size of 0 where it is in doubt.
  if ((!has_size && seen.size != 0) || hash_as_blob(file, entry.id.size()) != to_hex(entry.id)) return false;
  // What was just hashed must be what was packed.
  Stamp now = stamp_of(status_beneath(root_, file.path).value_or(Status()), file.role);
  now.content = stamp.content;
  return now == stamp;
}

timespec PackedFiles::describe_in(GitIndex& index, const std::string& work_tree, timespec written) const {
  time_t newest = 0;
  for (IndexEntry& entry : index.entries) {
    const auto found = scanned_.find(join_path(work_tree, entry.path));
    const ScanEntry* file = found == scanned_.end() || S_ISDIR(found->second->mode) ? nullptr : found->second;
    const bool is_clean = file != nullptr && !entry.assume_unchanged && is_as_staged(*file, entry, written);
    const std::uint64_t inode = is_clean ? find_inode_(file->path) : 0;
    entry.seen = {};
    if (inode == 0) continue;
    // The disk has one time for each file, which the guest sees as its change time too.
    const auto seconds = static_cast<std::uint32_t>(file->mtime.tv_sec),
               fraction = static_cast<std::uint32_t>(file->mtime.tv_nsec);
    entry.seen = {seconds,  fraction, seconds,
                  fraction, 0,        in_overlay(inode),
                  0,        0,        static_cast<std::uint32_t>(file->stamp.size)};
    newest = std::max(newest, file->mtime.tv_sec);
  }
  // Git compares whole seconds, and reads any file that is as new as the index. A task could edit a file of
  // this very second and leave its times alike, so git must go on reading those.
  return {std::min(newest + 1, ::time(nullptr))};
}

}  // namespace mayfly::workspace
