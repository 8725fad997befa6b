#include "sandbox/mounts/blob_store.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly {
namespace {

std::string key_of(const SentDisk& disk) { return sha256(join(disk.chunks, "")); }

}  // namespace

Result<> BlobStore::check_upload_size(std::uint64_t size) const {
  if (size <= quota_) return {};
  return fail(ErrorKind::too_large, "the upload is over {} (max_sent)", format_size(quota_));
}

Result<> BlobStore::add_chunks(const NextBytes& next, const Meter& meter) const {
  const std::shared_ptr<void> trim_at_end(nullptr, [&](void*) { chunks().trim(quota_); });
  std::string pending;
  std::uint64_t total = 0;
  for (std::string bytes; !(bytes = TRY(next())).empty();) {
    pending += bytes;
    for (std::uint64_t size = 0; pending.size() >= sizeof size; pending.erase(0, sizeof size + size)) {
      std::memcpy(&size, pending.data(), sizeof size);
      if (size > max_sent_chunk_size)
        return fail(ErrorKind::too_large, "a piece is over {}", format_size(max_sent_chunk_size));
      if (pending.size() < sizeof size + size) break;
      // Even the smallest takes a block.
      total += std::max(size, 4 * KiB);
      TRY(check_upload_size(total));
      TRY(meter(std::max(size, 4 * KiB)));
      TRY(chunks().add(std::string_view(pending).substr(sizeof size, size)));
    }
  }
  if (!pending.empty()) return fail(ErrorKind::invalid, "the last piece is cut short");
  return {};
}

Result<Fd> BlobStore::open_chunk(const std::string& sha256) const {
  if (!has_chunk(sha256)) return fail(ErrorKind::not_found, "the server has no such piece");
  return open_file(chunks().path_of(sha256), O_RDONLY);
}

Result<std::string> BlobStore::context_path(const std::string& name) const {
  if (contexts().use(name)) return contexts().path_of(name);
  return with_hint(fail(ErrorKind::not_found, "the server has no context '{:.100}'", name), "send it again");
}

Result<> BlobStore::add_context(const std::string& name, const NextBytes& next, const Meter& meter) const {
  if (!is_sha256(name)) return fail(ErrorKind::invalid, "a context's name is 64 digits of lower-case hex");
  const auto fill = [&](int file) -> Result<> {
    std::uint64_t total = 0;
    for (std::string bytes; !(bytes = TRY(next())).empty();) {
      total += bytes.size();
      TRY(check_upload_size(total));
      TRY(meter(bytes.size()));
      TRY(write_all(file, bytes));
    }
    return {};
  };
  TRY(make_directories(contexts().folder()));
  TRY(replace_file(contexts().path_of(name), fill, Flush::no));
  contexts().trim(quota_);
  return {};
}

Result<> BlobStore::write_disk(const SentDisk& disk, const std::string& folder) const {
  const Fd file = TRY(open_file(folder + "/disk", O_WRONLY | O_CREAT | O_EXCL, 0644));
  ByteTally tally;
  for (const auto& name : disk.chunks) {
    const auto chunk = chunks().read(name, max_sent_chunk_size);
    if (!chunk && is_shortage(chunk.error())) return Failure(chunk.error());
    if (!chunk) {
      if (is_sha256(name)) ::unlink(chunks().path_of(name).c_str());
      return with_hint(fail(ErrorKind::conflict, "the server lacks a piece of {}", disk.guest),
                       "send it again");
    }
    tally.add(*chunk);
    if (tally.size > quota_)
      return fail(ErrorKind::too_large, "{} is over {} (max_sent)", disk.guest, format_size(quota_));
    TRY(write_all(file.get(), *chunk));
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
                         disk.single_file, TRY(read_file_at(entry->get(), "sha256", KiB))});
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
    for (const auto& name : disk.chunks) size += space_used(chunks().path_of(name));
    total += std::min(size, quota_);
  }
  return total;
}

std::uint64_t BlobStore::bytes_used() const { return space_used(folder_); }

std::uint64_t BlobStore::trim(Duration max_age, std::uint64_t room_for_files,
                              std::uint64_t room_for_disks) const {
  return chunks().trim(room_for_files, max_age) + Store(folder_ + "/disks", room_for_disks).trim() +
         contexts().trim(room_for_files, max_age);
}

std::vector<std::string> BlobStore::tenants(const Home& home) {
  auto names = names_in(home.data + "/depots");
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
