#include "agent/mounts/known_files.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "lib/base/sha256.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"

namespace mayfly::agent {
namespace {

std::uint64_t start_of(std::string_view hex) {
  hex = hex.substr(0, 16);
  std::uint64_t number = 0;
  std::from_chars(hex.begin(), hex.end(), number, 16);
  return number;
}

}  // namespace

KnownFile KnownFile::of(std::string_view path, std::uint32_t mode, timespec mtime, std::uint64_t size,
                        std::string_view sha256) {
  wire::Encoder outline;
  outline(std::string(path), mode & ACCESSPERMS, mtime, size);
  return {start_of(mayfly::sha256(outline.bytes)), start_of(sha256)};
}

std::string encode_known_files(std::vector<KnownFile> files) {
  std::ranges::sort(files);
  return {reinterpret_cast<const char*>(files.data()), files.size() * sizeof(KnownFile)};
}

KnownFiles::KnownFiles(std::string_view encoded) : files_(encoded.size() / sizeof(KnownFile)) {
  encoded.copy(reinterpret_cast<char*>(files_.data()), files_.size() * sizeof(KnownFile));
}

bool KnownFiles::has(std::string_view path, const struct stat& status, int file) const {
  if (files_.empty()) return false;
  const std::uint64_t outline =
      KnownFile::of(path, status.st_mode, status.st_mtim, status.st_size, "").outline;
  const auto found = std::ranges::lower_bound(files_, outline, {}, &KnownFile::outline);
  if (found == files_.end() || found->outline != outline) return false;
  Sha256 hash;
  std::string chunk(std::min<std::size_t>(status.st_size, 256 * KiB), '\0');
  for (off_t at = 0; at < status.st_size;) {
    const ssize_t count = ::pread(file, chunk.data(), chunk.size(), at);
    if (count <= 0) return false;
    hash.update(std::string_view(chunk).substr(0, count));
    at += count;
  }
  return found->content == start_of(hash.finish());
}

}  // namespace mayfly::agent
