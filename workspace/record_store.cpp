#include "workspace/record_store.h"

#include <unistd.h>

#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"
#include "lib/store/store.h"
#include "workspace/intent_record.h"

namespace mayfly::workspace {
namespace {

// Raise it with any change to the fields of a MountRecord, or of what one holds.
constexpr std::string_view version = "mayfly mount record 1\n";

std::string encode(const MountRecord& record) { return std::string(version) + wire::encode(record); }

Result<std::string> read_bytes(const std::string& path) {
  auto bytes = read_file(path, 4 * GiB);
  return bytes || bytes.error().errnum != ENOENT ? std::move(bytes) : encode({});
}

}  // namespace

Result<MountRecord> read_record(const std::string& path) {
  const std::string bytes = TRY(read_bytes(path));
  if (bytes.starts_with(version)) {
    if (auto record = wire::decode<MountRecord>(std::string_view(bytes).substr(version.size())))
      return record;
  }
  return fail("{} is damaged, or is from a later release of Mayfly", path);
}

Result<> write_record(const std::string& path, const MountRecord& record) {
  const std::string bytes = encode(record);
  if (read_bytes(path) == bytes) return {};
  TRY(failpoint(owner_step));
  return replace_file(path, bytes);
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
  for (const auto& name : list_directory(home.data + "/records").value_or(std::vector<std::string>())) {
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
  std::map<std::string_view, std::set<std::uint64_t>> stored;  // by sandbox
  for (const auto& name : names) {
    const auto parts = split(name, '.');
    if (parts.size() != 3 || parse_number<std::size_t>(parts[2]) != disk) continue;
    if (const auto saves = parse_number<std::uint64_t>(parts[1])) stored[parts[0]].insert(*saves);
  }
  for (auto one = lineage.rbegin(); one != lineage.rend(); ++one) {
    const auto& saves = stored[one->sandbox];
    const auto later = saves.upper_bound(one->saves);
    if (later == saves.begin()) continue;
    MountRecord record = TRY(read_record(path_for({one->sandbox, *std::prev(later)}, disk)));
    if (one != lineage.rbegin()) record.inherit();
    return record;
  }
  return MountRecord();
}

void RecordStore::remove(const std::string& sandbox) const {
  for (const auto& name : list_directory(folder_).value_or(std::vector<std::string>())) {
    if (name.starts_with(sandbox + ".")) ::unlink(join_path(folder_, name).c_str());
  }
}

}  // namespace mayfly::workspace
