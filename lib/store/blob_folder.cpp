#include "lib/store/blob_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "lib/base/sha256.h"
#include "lib/base/units.h"

namespace mayfly {

bool is_sha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Result<std::string> hash_content(int file) {
  Sha256 hash;
  std::array<char, 64 * KiB> chunk;
  for (off_t at = 0;;) {
    const ssize_t count =
        TRY(check(TEMP_FAILURE_RETRY(::pread(file, chunk.data(), chunk.size(), at)), "cannot read"));
    if (count == 0) return hash.finish();
    hash.update({chunk.data(), static_cast<std::size_t>(count)});
    at += count;
  }
}

bool BlobFolder::use(const std::string& name) const {
  return is_sha256(name) && ::utimensat(AT_FDCWD, path_of(name).c_str(), nullptr, 0) == 0;
}

Result<std::string> BlobFolder::add(std::string_view bytes) const {
  std::string name = sha256(bytes);
  if (use(name) && read_file(path_of(name), bytes.size()) == bytes) return name;
  TRY(make_directories(folder_));
  TRY(replace_file(
      path_of(name), [&](int file) { return write_all(file, bytes); }, flush_));
  return name;
}

Result<std::string> BlobFolder::read(const std::string& name, std::size_t limit) const {
  if (!is_sha256(name)) return fail("'{:.100}' is not the name of a blob", name);
  std::string bytes = TRY(read_file(path_of(name), limit));
  if (sha256(bytes) != name) return fail("{} is damaged", path_of(name));
  return bytes;
}

std::uint64_t BlobFolder::keep_only(const std::function<bool(const StoredEntry&)>& stays) const {
  std::uint64_t freed = 0;
  for (const StoredEntry& blob : newest_first(folder_)) {
    if (!stays(blob) && ::unlink(path_of(blob.name).c_str()) == 0) freed += blob.size;
  }
  return freed;
}

std::uint64_t BlobFolder::trim(std::uint64_t room, Duration max_age) const {
  std::uint64_t used = 0;
  return keep_only([&](const StoredEntry& blob) {
    used += blob.size;
    return used <= room && age_of(blob.used_ns) < max_age;
  });
}

}  // namespace mayfly
