#include "lib/store/store.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "lib/base/files.h"
#include "lib/base/random.h"

namespace mayfly {
namespace {

// A folder may be renamed or removed between opening it and getting its lock.
bool still_at(const Fd& folder, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(folder.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

Fd lock_directory(const std::string& path, int mode) {
  Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || TEMP_FAILURE_RETRY(::flock(folder.get(), mode)) != 0) return {};
  if (still_at(folder, path)) return folder;
  errno = ENOENT;
  return {};
}

Result<> flush_files(int folder) {
  const auto names = TRY(list_directory(".", folder));
  for (const auto& name : names) {
    const Fd file = TRY(open_at(folder, name, O_RDONLY));
    TRY(check(::fdatasync(file.get()), "cannot flush {}", name));
  }
  return {};
}

Result<> empty_directory(int folder) {
  const auto names = TRY(list_directory(".", folder));
  for (const auto& name : names) TRY(remove_tree(name, folder));
  return {};
}

}  // namespace

Result<Fd> make_locked_directory(const std::string& path) {
  for (;;) {
    TRY(make_directories(path));
    if (Fd folder = lock_directory(path, LOCK_EX)) return folder;
    if (errno != ENOENT) return fail_errno("cannot lock {}", path);
  }
}

Result<Fd> hold_directory(const std::string& path) {
  Fd folder = TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  TRY(check(TEMP_FAILURE_RETRY(::flock(folder.get(), LOCK_SH)), "cannot lock {}", path));
  return folder;
}

bool remove_if_unlocked(const std::string& path) {
  const Fd folder = lock_directory(path, LOCK_EX | LOCK_NB);
  return folder && remove_tree(path).has_value();
}

std::uint64_t space_used(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return 0;
  if (!S_ISDIR(status.st_mode)) return status.st_blocks * 512;
  std::uint64_t total = 0;
  for (const auto& name : names_in(path)) {
    total += space_used(fmt::format("{}/{}", path, name));
  }
  return total;
}

std::vector<StoredEntry> newest_first(const std::string& folder) {
  std::vector<StoredEntry> entries;
  for (const auto& name : names_in(folder)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    if (struct stat status{}; ::stat(path.c_str(), &status) == 0)
      entries.push_back({name, space_used(path), unix_ns_of(status.st_mtim)});
  }
  std::ranges::sort(entries, std::greater(), &StoredEntry::used_ns);
  return entries;
}

Fd Store::find(const std::string& key) const {
  Fd entry = lock_directory(folder_ + "/" + key, LOCK_SH);
  if (entry) ::futimens(entry.get(), nullptr);
  return entry;
}

Result<Fd> Store::find_or_build(const std::string& key, const Builder& build) const {
  if (Fd entry = find(key)) return entry;
  const std::string path = folder_ + "/" + key;
  const std::string draft = folder_ + "/.draft-" + key;
  Fd folder = TRY(make_locked_directory(draft));
  if (Fd entry = find(key)) {
    (void)remove_tree(draft);
    return entry;
  }
  const auto fill = [&]() -> Result<> {
    TRY(empty_directory(folder.get()));
    TRY(build(draft));
    TRY(flush_files(folder.get()));
    TRY(check(::rename(draft.c_str(), path.c_str()), "cannot create {}", path));
    return {};
  };
  if (auto filled = fill(); !filled) {
    (void)remove_tree(draft);
    // Locks on a network filesystem may not reach other machines, so another builder can still win.
    if (Fd entry = find(key)) return entry;
    return Failure(filled.error());
  }
  ::flock(folder.get(), LOCK_SH);
  trim();
  return folder;
}

void Store::drop(const std::string& key) const {
  const std::string dropped = folder_ + "/.dropped-" + random_hex(8);
  if (::rename((folder_ + "/" + key).c_str(), dropped.c_str()) == 0) (void)remove_tree(dropped);
}

std::uint64_t Store::trim(std::uint64_t max_bytes) const {
  const std::vector<StoredEntry> entries = newest_first(folder_);
  std::uint64_t total = 0;
  std::uint64_t freed = 0;
  for (const StoredEntry& entry : entries) {
    if (!entry.name.starts_with('.')) {
      total += entry.size;
    } else if (remove_if_unlocked(folder_ + "/" + entry.name)) {
      freed += entry.size;
    }
  }
  for (auto entry = entries.rbegin(); entry != entries.rend() && total > max_bytes; ++entry) {
    if (entry->name.starts_with('.')) continue;
    const Fd unheld = lock_directory(folder_ + "/" + entry->name, LOCK_EX | LOCK_NB);
    if (!unheld) continue;
    drop(entry->name);
    total -= entry->size;
    freed += entry->size;
  }
  return freed;
}

}  // namespace mayfly
