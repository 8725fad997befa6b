// The files that the host has from earlier write-backs, so that the guest need not send them again.
#pragma once

#include <sys/stat.h>

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace mayfly::agent {

// Their list has to fit in one request.
inline constexpr std::size_t max_known_files = 100'000;

// Each half is the start of a SHA-256. Only the guest could gain by a collision, and it may withhold its
// changes anyway.
struct KnownFile {
  static KnownFile of(std::string_view path, std::uint32_t mode, timespec mtime, std::uint64_t size,
                      std::string_view sha256);
  auto operator<=>(const KnownFile&) const = default;

  std::uint64_t outline = 0;  // of the path, the mode, the time and the size
  std::uint64_t content = 0;
};

std::string encode_known_files(std::vector<KnownFile> files);

class KnownFiles {
 public:
  explicit KnownFiles(std::string_view encoded);

  // Reads the file if its outline is known. Times prove nothing, since a task can set them and a write
  // through a mapping need not move them.
  bool has(std::string_view path, const struct stat& status, int file) const;

 private:
  std::vector<KnownFile> files_;  // sorted
};

}  // namespace mayfly::agent
