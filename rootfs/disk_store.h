// The disks of images, and of the layers and build steps that led to them. Under the image store's folder:
//
//   pieces/SHA256      the blocks that one layer added or changed
//   pieces/whole-ID    the disk of an image of format 1, once another has been built on it
//   disks/ID           a DiskRecord
//   steps/KEY          the id of the disk that a layer or a build step makes of another
//   drafts/RANDOM/     work under way, which holds the folder's lock; its pins/ name the disks that it needs
//
// None of these files ever changes. Whoever adds or removes one holds the lock of the whole store.
#pragma once

#include <optional>
#include <set>

#include "rootfs/disk.h"

namespace mayfly::rootfs {

// A folder to make an image in. The destructor removes what is left of it.
class Draft {
 public:
  Draft(std::string path, Fd lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  Draft(Draft&&) = default;
  ~Draft();

  const std::string& path() const { return path_; }
  int folder() const { return lock_.get(); }

 private:
  std::string path_;
  Fd lock_;
};

// Its file starts with the line "mayfly-disk 2", which has the version of the image format.
struct DiskRecord {
  std::string parent;  // the disk that it was made of; empty for a first layer
  DiskMap map;
  void fields(auto& visit) { visit(parent, map); }
};

bool is_id(std::string_view text);

// A function that takes a draft pins the disk that it returns, so the disk stays while the draft lasts.
class DiskStore {
 public:
  explicit DiskStore(std::string root) : root_(std::move(root)) {}

  Result<Draft> make_draft() const;

  Result<DiskRecord> read(const std::string& id) const;
  Result<Disk> open(const std::string& id) const;

  // The disk and those that it was made of, first layer first.
  std::vector<std::string> lineage(std::string id) const;

  // The cached result of applying `step` to `base`. `step` must spell out everything that decides the result.
  std::optional<Disk> find(const Draft& draft, const Disk& base, std::string_view step) const;
  Result<> remember(const Disk& base, std::string_view step, const Disk& outcome) const;

  // Moves the draft's file of this name into the store, as the last layer file of the map.
  Result<Disk> add(const Draft& draft, const std::string& file, const DiskRecord& record) const;

  // Pins an image's disk. One of format 1, such as the installed image's, is first added to the store.
  Result<Disk> adopt(const Draft& draft, const Disk& disk) const;

  // Reads all of the disk's layer files, and removes those whose hash differs from their name.
  void drop_damaged_layer_files(const Disk& disk) const;

  // The files that these disks and their lineages need, as paths.
  std::set<std::string> files_of(const std::set<std::string>& ids) const;

  // With the lock held. They return the bytes freed.
  std::uint64_t sweep_drafts() const;
  std::uint64_t sweep(std::set<std::string> kept) const;

 private:
  Result<Disk> pin(const Draft& draft, const std::string& id) const;
  Result<> publish(const Draft& draft, const std::string& file, const std::string& id,
                   const DiskRecord& record) const;
  std::string step_file(const Disk& base, std::string_view step) const;

  std::string root_;
};

std::uint64_t remove_and_measure(const std::string& path);

}  // namespace mayfly::rootfs
