#include "sandbox/checkpoint/stored_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include "lib/base/bytes.h"
#include "lib/base/sha256.h"
#include "lib/base/sparse.h"

namespace mayfly::checkpoint {
namespace {

// Leaving out zeros makes it the same wherever a filesystem, or a backup of it, puts its holes.
Result<std::uint32_t> checksum_of(int file) {
  uLong crc = 0;
  const auto add = [&crc](std::string_view bytes) {
    crc = ::crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  TRY(read_ranges(file, TRY(data_ranges(file)),
                  [&](std::uint64_t offset, std::string_view bytes) -> Result<> {
                    for (std::size_t at = 0; at < bytes.size(); at += page_size) {
                      const std::string_view page = bytes.substr(at, page_size);
                      if (is_zero(page)) continue;
                      add(bytes_of(offset + at));
                      add(page);
                    }
                    return {};
                  }));
  return static_cast<std::uint32_t>(crc);
}

}  // namespace

Result<StoredFile> seal_file(int folder, const std::string& name) {
  const Fd file = TRY(open_at(folder, name, O_RDONLY));
  const struct stat status = TRY(status_of(file.get()));
  const auto checksum = TRY(checksum_of(file.get()));
  return StoredFile{name, static_cast<std::uint64_t>(status.st_size), unix_ns_of(status.st_mtim), checksum};
}

bool looks_untouched(int folder, const StoredFile& file) {
  struct stat status {};
  return ::fstatat(folder, file.name.c_str(), &status, 0) == 0 && std::cmp_equal(status.st_size, file.size) &&
         unix_ns_of(status.st_mtim) == file.modified_ns;
}

Result<> verify_file(int folder, const StoredFile& file) {
  const StoredFile found = TRY(seal_file(folder, file.name));
  if (found.size != file.size)
    return fail("its file {} has {} bytes in place of {}", file.name, found.size, file.size);
  if (found.checksum != file.checksum) return fail("its file {} does not match its checksum", file.name);
  return {};
}

Result<std::string> name_for(std::string_view kind, int file) {
  const struct stat status = TRY(status_of(file));
  const std::string identity =
      fmt::format("{} {} {} {}", status.st_dev, status.st_ino, status.st_size, unix_ns_of(status.st_mtim));
  return fmt::format("{}-{}", kind, sha256(identity).substr(0, 32));
}

}  // namespace mayfly::checkpoint
