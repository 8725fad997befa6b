#include "workspace/record_store.h"

#include <unistd.h>

#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/store/formats.h"
#include "lib/store/store.h"
#include "workspace/intent_record.h"

namespace mayfly::workspace {

Result<MountRecord> read_record(const std::string& path) {
  auto record = stored::read<MountRecord>(stored::mount_record, path);
  if (!record && record.error().errnum == ENOENT) return MountRecord();
  return record;
}

Result<> write_record(const std::string& path, const MountRecord& record) {
  const std::string bytes = stored::encode(stored::mount_record, record);
  const auto old = read_file(path, bytes.size());
  // No file stands for an empty record.
  const bool is_missing = !old && old.error().errnum == ENOENT;
  if (is_missing ? bytes == stored::encode(stored::mount_record, MountRecord()) : old == bytes) return {};
  TRY(failpoint(owner_step));
  auto written = replace_file(path, bytes);
  if (written || !is_disk_fault(written.error()) || record.bases.empty()) return written;
  // Without its bases a record only leads to more conflicts.
  MountRecord smaller = record;
  smaller.bases.clear();
  return stored::replace(stored::mount_record, path, smaller);
}

RecordStore RecordStore::local(const Home& home, const std::string& sandbox) {
  RecordStore self(fmt::format("{}/records/{}-{}@{}", home.data, sandbox, random_hex(4), this_host()));
  self.lock_.reset(new Fd(), [folder = self.folder_](Fd* lock) {
    if (*lock) (void)remove_tree(folder);
    delete lock;
  });
  return self;
}

void RecordStore::sweep_local(const Home& home) {
  // The locks of an emulated host that shares the state folder cannot be seen here, so only age tells.
  constexpr time_t surely_dead_seconds = 30L * 24 * 3600;
  for (const auto& name : names_in(home.data + "/records")) {
    const std::string path = fmt::format("{}/records/{}", home.data, name);
    Status status{};
    if (name.ends_with("@" + this_host()) ||
        (::stat(path.c_str(), &status) == 0 && ::time(nullptr) - status.st_mtime > surely_dead_seconds))
      remove_if_unlocked(path);
  }
}

Result<std::string> RecordStore::store(const Generation& generation, std::size_t disk,
                                       const MountRecord& record) const {
  if (lock_ && !*lock_) *lock_ = TRY(make_locked_directory(folder_));
  std::string path = path_for(generation, disk);
  TRY(write_record(path, record));
  return path;
}

std::string RecordStore::path_for(const Generation& generation, std::size_t disk) const {
  return fmt::format("{}/{}.{}.{}", folder_, generation.sandbox, generation.saves, disk);
}

Result<MountRecord> RecordStore::load(const std::vector<Generation>& lineage, std::size_t disk) const {
  if (lock_ && !*lock_) return MountRecord();
  const auto names = TRY(list_directory(folder_));
  std::map<std::string_view, std::set<std::uint64_t>> found;  // by sandbox
  for (const auto& name : names) {
    const auto parts = split(name, '.');
    if (parts.size() != 3 || parse_number<std::size_t>(parts[2]) != disk) continue;
    if (const auto saves = parse_number<std::uint64_t>(parts[1])) found[parts[0]].insert(*saves);
  }
  for (auto one = lineage.rbegin(); one != lineage.rend(); ++one) {
    const auto& saves = found[one->sandbox];
    const auto later = saves.upper_bound(one->saves);
    if (later == saves.begin()) continue;
    MountRecord record = TRY(read_record(path_for({one->sandbox, *std::prev(later)}, disk)));
    if (one != lineage.rbegin()) record.inherit();
    return record;
  }
  return MountRecord();
}

void RecordStore::remove(const std::string& sandbox) const {
  for (const auto& name : names_in(folder_)) {
    if (name.starts_with(sandbox + ".")) ::unlink(join_path(folder_, name).c_str());
  }
}

}  // namespace mayfly::workspace
