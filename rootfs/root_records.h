// The stream from which `mayfly image build` makes an image. The guest sends it, so it is hostile.
//
// After the magic comes the root folder, as a walk of the whole tree. A file that the task left alone is only
// named, and the host takes it from the base image. So a deletion needs no record, a renamed folder sends no
// data, and a name that the base lacks (a mount point, the sandbox's /etc/hosts) drops out.
#pragma once

#include <cstdint>
#include <string_view>

namespace mayfly::rootfs {

inline constexpr std::string_view root_stream_magic = "mayfly-root-1\n";

enum class RootKind : std::uint32_t {
  // A changed folder. Its text is the overlay's redirect, if it was renamed. Its entries follow.
  folder = 1,
  // The base's folder of this name. Its entries follow.
  base_folder,
  // Ends a folder's entries; the root's ends the stream.
  end,
  // The base's file of this name.
  base_file,
  // A new or changed file of any other type. The text is a symlink's target.
  file,
  // A file that the task may have changed through another hard link. It is taken as a `file` if the base's
  // file of this name has several links and is inode `number`, and otherwise as a `base_file`.
  alias,
  // Another name for the file whose path is the text.
  hard_link,
};

// Followed by the name, the text, the extended attributes as EROFS holds them, and the data.
struct RootRecord {
  RootKind kind{};         // NOLINT(bugprone-invalid-enum-default-initialization): readers refuse 0
  std::uint32_t mode = 0;  // with the type
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::int64_t mtime = 0;
  std::uint32_t mtime_nsec = 0;
  std::uint32_t device = 0;
  std::uint32_t number = 0;
  std::uint32_t name_size = 0;
  std::uint32_t text_size = 0;
  std::uint32_t xattrs_size = 0;
  std::uint64_t data_size = 0;
};
static_assert(sizeof(RootRecord) == 56);

}  // namespace mayfly::rootfs
