// The wire format in which a guest tells the host what differs from a mount's disk.
//
// The stream is `change_stream_magic`, then records, the last of them `end` or `failed`. A record is a
// header, its path and its text. A `file` goes on with chunks, each a 32-bit length and that many bytes,
// up to an empty one. No path comes twice, and a folder's record comes before any beneath it.
// Every stream tells all changes since the disk was mounted. Numbers are little-endian.
//
// A stream of names only is for the host to choose what to leave out. It has no times and no removals. Of the
// files, it sends those with ignore rules, and names those that are not on the disk as `left_out`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mayfly::agent {

inline constexpr std::string_view change_stream_magic = "mayfly changes 1";

inline constexpr std::string_view ignore_file_name = ".gitignore";

inline constexpr std::size_t max_change_path_bytes = 4095;
inline constexpr std::size_t max_change_depth = 128;

// In place of a chunk's length: the guest could not read the file, which ends here and does not count.
inline constexpr std::uint32_t unreadable_chunk = UINT32_MAX;

// In place of a chunk's length: a hole in the file, whose 64-bit length follows.
inline constexpr std::uint32_t hole_chunk = UINT32_MAX - 1;

enum class ChangeKind : std::uint16_t {
  directory = 1,
  file = 2,
  symlink = 3,    // the text is its target
  hard_link = 4,  // the text is the path of an earlier file
  special = 5,    // a device, socket or FIFO
  removed = 6,    // with everything beneath it
  end = 7,
  failed = 8,  // the text says why
  moved = 9,   // a file with the content that the disk has at the path in the text; no chunks follow
  unsent =
      10,  // an entry that cannot be sent, with all beneath it; the path may be cut, and the text says why
  unchanged = 11,  // a file that the request listed as known; no chunks follow
  left_out = 12,   // an entry that was not asked for, with all beneath it; the text is "/" for a folder
  // The entry that was here is now at the path in the text, or with no text at an excluded one. This may come
  // beside another record for the same path.
  moved_out = 13,
};

struct ChangeHeader {
  ChangeKind kind;
  std::uint16_t mode;
  std::uint16_t path_bytes;  // the path is relative to the mount, and never empty
  std::uint16_t text_bytes;
  std::int64_t mtime_seconds;
  std::int64_t mtime_nanoseconds;
};
static_assert(sizeof(ChangeHeader) == 24);

}  // namespace mayfly::agent
