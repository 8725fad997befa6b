#include "rootfs/disk_store.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "lib/store/blob_folder.h"
#include "lib/store/lease.h"
#include "lib/store/store.h"

namespace mayfly::rootfs {
namespace {

constexpr std::string_view record_start = "mayfly-disk 2\n";

}  // namespace

bool is_id(std::string_view text) { return text.size() == 64 && from_hex(text); }

std::uint64_t remove_and_measure(const std::string& path) {
  const std::uint64_t size = space_used(path);
  return remove_tree(path) ? size : 0;
}

Draft::~Draft() {
  if (lock_) (void)remove_tree(path_);
}

Result<Draft> DiskStore::make_draft() const {
  std::string path = root_ + "/drafts/" + new_held_name();
  Fd lock = TRY(make_locked_directory(path));
  return Draft(std::move(path), std::move(lock));
}

Result<DiskRecord> DiskStore::read(const std::string& id) const {
  if (!is_id(id)) return fail("'{:.100}' is not the id of a disk", id);
  const std::string path = root_ + "/disks/" + id;
  const std::string bytes = TRY(read_file(path, 16 * MiB));
  if (bytes.starts_with(record_start)) {
    if (auto record = wire::decode<DiskRecord>(std::string_view(bytes).substr(record_start.size())))
      return record;
  }
  return fail("{} is damaged, or is of a later format", path);
}

Result<Disk> DiskStore::open(const std::string& id) const {
  return Disk::open(id, TRY(read(id)).map, TRY(open_file(root_ + "/pieces", O_PATH | O_DIRECTORY)).get());
}

std::vector<std::string> DiskStore::lineage(std::string id) const {
  std::vector<std::string> ids;
  while (!id.empty() && std::ranges::count(ids, id) == 0) {
    ids.insert(ids.begin(), id);
    id = read(id).value_or(DiskRecord()).parent;
  }
  return ids;
}

// With the lock held.
Result<Disk> DiskStore::pin(const Draft& draft, const std::string& id) const {
  Disk disk = TRY(open(id));
  TRY(make_directories(draft.path() + "/pins/" + id));
  return disk;
}

std::string DiskStore::step_file(const Disk& base, std::string_view step) const {
  return root_ + "/steps/" + sha256(fmt::format("{}\n{}", base.id, step));
}

std::optional<Disk> DiskStore::find(const Draft& draft, const Disk& base, std::string_view step) const {
  const auto lock = make_locked_directory(root_);
  auto disk = pin(draft, read_file(step_file(base, step), KiB).value_or(""));
  return disk ? std::optional(std::move(*disk)) : std::nullopt;
}

Result<> DiskStore::remember(const Disk& base, std::string_view step, const Disk& outcome) const {
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(make_directories(root_ + "/steps"));
  return replace_file(step_file(base, step), outcome.id);
}

// With the lock held. A sound layer file that is there already stays, since sandboxes share its cached pages.
Result<> DiskStore::publish(const Draft& draft, const std::string& file, const std::string& id,
                            const DiskRecord& record) const {
  for (const char* part : {"/pieces", "/disks"}) TRY(make_directories(root_ + part));
  const std::string& name = record.map.files.back();
  const std::string path = root_ + "/pieces/" + name;
  const auto there = open_file(path, O_RDONLY);
  if (!there || hash_content(there->get()) != name) {
    TRY(check(::renameat(draft.folder(), file.c_str(), AT_FDCWD, path.c_str()), "cannot create {}", path));
    TRY(flush_path(root_ + "/pieces"));
  }
  ::unlinkat(draft.folder(), file.c_str(), 0);
  TRY(replace_file(root_ + "/disks/" + id, std::string(record_start) + wire::encode(record)));
  return flush_path(root_ + "/disks");
}

Result<Disk> DiskStore::add(const Draft& draft, const std::string& file, const DiskRecord& record) const {
  const std::string id = sha256(wire::encode(record));
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(publish(draft, file, id, record));
  return pin(draft, id);
}

Result<Disk> DiskStore::adopt(const Draft& draft, const Disk& disk) const {
  Fd lock = TRY(make_locked_directory(root_));
  auto stored = pin(draft, disk.id);
  if (stored) return stored;
  if (!disk.is_one_file() || is_id(disk.map.files[0])) return in_context("the image is gone", stored.error());
  lock.reset();
  DiskRecord record{.map = disk.map};
  const std::string& name = record.map.files[0] = "whole-" + disk.id;
  TRY(link_or_copy(disk.files[0].get(), draft.folder(), name));
  TRY(check(::fdatasync(TRY(open_at(draft.folder(), name, O_RDONLY)).get()),
            "cannot flush the image's disk"));
  lock = TRY(make_locked_directory(root_));
  TRY(publish(draft, name, disk.id, record));
  return pin(draft, disk.id);
}

void DiskStore::drop_damaged_layer_files(const Disk& disk) const {
  for (std::size_t at = 0; at < disk.files.size(); ++at) {
    const std::string& name = disk.map.files[at];
    if (is_id(name) && hash_content(disk.files[at].get()).value_or(name) != name)
      ::unlink(fmt::format("{}/pieces/{}", root_, name).c_str());
  }
}

std::set<std::string> DiskStore::files_of(const std::set<std::string>& ids) const {
  std::set<std::string> files;
  for (std::string id : ids) {
    while (!id.empty() && files.insert(root_ + "/disks/" + id).second) {
      const DiskRecord record = read(id).value_or(DiskRecord());
      for (const auto& layer_file : record.map.files) files.insert(root_ + "/pieces/" + layer_file);
      id = record.parent;
    }
  }
  return files;
}

std::uint64_t DiskStore::sweep_drafts() const {
  std::uint64_t freed = 0;
  for (const auto& draft : names_in(root_ + "/drafts")) {
    const std::string path = root_ + "/drafts/" + draft;
    const std::uint64_t size = space_used(path);
    if (remove_if_abandoned(path)) freed += size;
  }
  return freed;
}

std::uint64_t DiskStore::sweep(std::set<std::string> kept) const {
  for (const auto& draft : names_in(root_ + "/drafts")) {
    for (auto& id : names_in(fmt::format("{}/drafts/{}/pins", root_, draft))) kept.insert(std::move(id));
  }
  // A record that cannot be read might name any layer file, so in that case nothing is removed.
  for (const auto& id : kept) {
    if (const auto record = read(id); !record && record.error().errnum != ENOENT) return 0;
  }
  const std::set<std::string> needed = files_of(kept);
  std::uint64_t freed = 0;
  for (const std::string_view part : {"disks", "pieces", "steps"}) {
    for (const auto& name : names_in(fmt::format("{}/{}", root_, part))) {
      const std::string path = fmt::format("{}/{}/{}", root_, part, name);
      if (!needed.contains(part == "steps" ? root_ + "/disks/" + read_file(path, KiB).value_or("") : path))
        freed += remove_and_measure(path);
    }
  }
  return freed;
}

}  // namespace mayfly::rootfs
