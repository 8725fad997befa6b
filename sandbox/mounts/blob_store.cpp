#include "sandbox/mounts/blob_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/store/store.h"

namespace mayfly {
namespace {

// Keeps the newest files that are young enough and fit. Returns the bytes freed.
std::uint64_t trim_files(const std::string& folder, std::uint64_t room, Duration max_age = Duration::max()) {
  std::vector<std::tuple<std::int64_t, std::uint64_t, std::string>> files;
  for (const auto& name : list_directory(folder).value_or(std::vector<std::string>())) {
    const std::string path = fmt::format("{}/{}", folder, name);
    if (struct stat status{}; ::stat(path.c_str(), &status) == 0)
      files.emplace_back(status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000,
                         status.st_blocks * 512, path);
  }
  std::ranges::sort(files, std::greater());
  std::uint64_t used = 0, freed = 0;
  for (const auto& [time_ms, size, path] : files) {
    used += size;
    const bool stays = used <= room && Duration(unix_time_ns() / 1'000'000 - time_ms) < max_age;
    if (!stays && ::unlink(path.c_str()) == 0) freed += size;
  }
  return freed;
}

// `write` fills a file that then takes the place of `path`.
Result<> write_beside(const std::string& path, const std::function<Result<>(int file)>& write) {
  TRY(make_directories(parent_path(path)));
  const std::string draft = fmt::format("{}.{}", path, random_hex(6));
  Result<> written = write(TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL)).get());
  if (written && ::rename(draft.c_str(), path.c_str()) != 0) written = fail_errno("cannot keep a file");
  if (!written) ::unlink(draft.c_str());
  return written;
}

std::string key_of(const SentDisk& disk) { return sha256(join(disk.pieces, "")); }

}  // namespace

bool is_sha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool BlobStore::has_piece(const std::string& sha256) const {
  return ::utimensat(AT_FDCWD, fmt::format("{}/pieces/{}", folder_, sha256).c_str(), nullptr, 0) == 0;
}

Result<> BlobStore::add_pieces(const NextBytes& next, const Meter& meter) const {
  const std::string folder = folder_ + "/pieces";
  const std::shared_ptr<void> trim_at_end(nullptr, [&](void*) { trim_files(folder, quota_); });
  std::string pending;
  std::uint64_t total = 0;
  for (std::string bytes; !(bytes = TRY(next())).empty();) {
    pending += bytes;
    for (std::uint64_t size = 0; pending.size() >= sizeof size; pending.erase(0, sizeof size + size)) {
      std::memcpy(&size, pending.data(), sizeof size);
      if (size > max_piece_size)
        return fail(ErrorKind::too_large, "a piece is over {}", format_size(max_piece_size));
      if (pending.size() < sizeof size + size) break;
      // Even the smallest takes a block.
      total += std::max(size, 4 * KiB);
      if (total > quota_)
        return fail(ErrorKind::too_large, "the upload is over {} (max_sent)", format_size(quota_));
      TRY(meter(std::max(size, 4 * KiB)));
      const std::string_view piece = std::string_view(pending).substr(sizeof size, size);
      TRY(write_beside(fmt::format("{}/{}", folder, sha256(piece)),
                       [&](int file) { return write_all(file, piece); }));
    }
  }
  if (!pending.empty()) return fail(ErrorKind::invalid, "the last piece is cut short");
  return {};
}

Result<Fd> BlobStore::open_piece(const std::string& sha256) const {
  if (!is_sha256(sha256) || !has_piece(sha256))
    return fail(ErrorKind::not_found, "the server has no such piece");
  return open_file(fmt::format("{}/pieces/{}", folder_, sha256), O_RDONLY);
}

Result<std::string> BlobStore::context_path(const std::string& name) const {
  std::string path = fmt::format("{}/contexts/{}", folder_, name);
  if (is_sha256(name) && ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0) return path;
  return with_hint(fail(ErrorKind::not_found, "the server has no context '{:.100}'", name), "send it again");
}

Result<> BlobStore::add_context(const std::string& name, const NextBytes& next, const Meter& meter) const {
  if (!is_sha256(name)) return fail(ErrorKind::invalid, "a context's name is 64 digits of lower-case hex");
  TRY(write_beside(fmt::format("{}/contexts/{}", folder_, name), [&](int file) -> Result<> {
    std::uint64_t total = 0;
    for (std::string bytes; !(bytes = TRY(next())).empty();) {
      total += bytes.size();
      if (total > quota_)
        return fail(ErrorKind::too_large, "the upload is over {} (max_sent)", format_size(quota_));
      TRY(meter(bytes.size()));
      TRY(write_all(file, bytes));
    }
    return {};
  }));
  trim_files(folder_ + "/contexts", quota_);
  return {};
}

// Pieces are not flushed, so each is checked against its name.
Result<> BlobStore::write_disk(const SentDisk& disk, const std::string& folder) const {
  const Fd file = TRY(open_file(folder + "/disk", O_WRONLY | O_CREAT | O_EXCL, 0644));
  ByteTally tally;
  for (const auto& name : disk.pieces) {
    const std::string path = fmt::format("{}/pieces/{}", folder_, name);
    const auto piece = read_file(path, max_piece_size);
    if (!piece && is_shortage(piece.error())) return Failure(piece.error());
    if (!piece || sha256(*piece) != name) {
      ::unlink(path.c_str());
      return with_hint(fail(ErrorKind::conflict, "the server lacks a piece of {}", disk.guest),
                       "send it again");
    }
    tally.add(*piece);
    if (tally.size > quota_)
      return fail(ErrorKind::too_large, "{} is over {} (max_sent)", disk.guest, format_size(quota_));
    TRY(write_all(file.get(), *piece));
  }
  if (tally.size == 0 || tally.size % 512 != 0)
    return fail(ErrorKind::invalid, "{} is not a disk of whole sectors", disk.guest);
  return write_file(folder + "/sha256", tally.digest());
}

Result<std::vector<MountDisk>> BlobStore::assemble(const std::vector<SentDisk>& disks) const {
  const Store store(folder_ + "/disks", quota_);
  std::vector<MountDisk> assembled;
  for (const SentDisk& disk : disks) {
    auto entry =
        store.find_or_build(key_of(disk), std::bind_front(&BlobStore::write_disk, this, std::cref(disk)));
    if (!entry) return with_field(Failure(entry.error()), "disks");
    assembled.push_back({TRY(open_at(entry->get(), "disk", O_RDONLY)), disk.guest, disk.writable,
                         disk.single_file,
                         TRY(read_to_end(TRY(open_at(entry->get(), "sha256", O_RDONLY)).get(), KiB))});
    // A disk that was evicted while in use would take room and not be counted.
    assembled.back().entry = std::move(*entry);
  }
  return assembled;
}

std::uint64_t BlobStore::room_needed(const std::vector<SentDisk>& disks) const {
  std::uint64_t total = 0;
  for (const SentDisk& disk : disks) {
    if (exists(fmt::format("{}/disks/{}", folder_, key_of(disk)))) continue;
    std::uint64_t size = 0;
    for (const auto& name : disk.pieces) size += space_used(fmt::format("{}/pieces/{}", folder_, name));
    total += std::min(size, quota_);
  }
  return total;
}

std::uint64_t BlobStore::bytes_used() const { return space_used(folder_); }

std::uint64_t BlobStore::trim(Duration max_age, std::uint64_t room_for_files,
                              std::uint64_t room_for_disks) const {
  return trim_files(folder_ + "/pieces", room_for_files, max_age) +
         Store(folder_ + "/disks", room_for_disks).trim() +
         trim_files(folder_ + "/contexts", room_for_files, max_age);
}

std::vector<std::string> BlobStore::tenants(const Home& home) {
  auto names = list_directory(home.data + "/depots").value_or(std::vector<std::string>());
  for (auto& name : names) name.erase(0, 1);
  return names;
}

std::uint64_t BlobStore::trim_all(const Home& home, Duration max_age, bool empties_caches) {
  const std::uint64_t room = empties_caches ? 0 : UINT64_MAX;
  std::uint64_t freed = 0;
  for (const auto& tenant : tenants(home)) freed += BlobStore(home, tenant).trim(max_age, room, room);
  return freed;
}

}  // namespace mayfly
