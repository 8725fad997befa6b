// The files that an image comes as, read in place: a folder, or the members of an uncompressed tar.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "lib/base/fd.h"
#include "rootfs/stream.h"

namespace mayfly::rootfs {

struct Blob {
  Stream read() const { return read_range(file.get(), offset, size); }

  Fd file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class Bundle {
 public:
  static Bundle of_folder(Fd folder);

  // A root tar may have more members than an image archive would; it then gives an empty bundle.
  static Result<Bundle> of_tar(const Blob& tar);

  // Only regular files, and no symlink leads out of the bundle.
  Result<Blob> open(const std::string& path) const;
  bool has(const std::string& path) const { return open(path).has_value(); }

 private:
  struct Member {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::optional<std::string> link;  // another member's path
  };

  Result<Blob> open_member(const std::string& path) const;
  Result<Blob> open_in_folder(const std::string& path) const;

  Fd fd_;
  std::optional<std::map<std::string, Member>> members_;
};

}  // namespace mayfly::rootfs
