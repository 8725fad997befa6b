// Where images are kept, under home.data/images:
//
//   content/ID/image.json   never changes. In format 1 the disk is beside it, as disk.erofs; a built-in
//                           image is such a folder too. In format 2 it names a disk of the DiskStore
//   names/NAME              holds an ID; each '/' of the name is a '+'
//   cached/NAME             marks a name that a pool may drop, and has the time of its last use
//   unfinished/NAME         the ids of the disks that a build which has not succeeded has made so far
//
// Whoever changes content/ or names/ holds the lock of the whole store. Readers take none.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "lib/base/json.h"
#include "lib/store/shares.h"
#include "rootfs/disk_store.h"
#include "rootfs/image.h"

namespace mayfly::rootfs {

// The version of the format of image.json and of the disk that goes with it.
inline constexpr int image_format = 2;

inline constexpr const char* default_image_name = "default";

// The images that are installed with Mayfly. A stored image of the same name takes such a one's place.
inline constexpr std::array<const char*, 2> built_in_images{default_image_name, "dev"};
bool is_built_in(std::string_view name);

// A pool names an image that it has built with this, the tenant's name and a slash in front. No registry can
// have it.
inline constexpr std::string_view built_prefix = "built.invalid/";

inline constexpr const char* disk_file = "disk.erofs";
inline constexpr const char* record_file = "image.json";

// Checks a name, and gives its shortest form: without Docker Hub's prefix or ":latest".
Result<std::string> canonical_name(std::string_view name);

// The tenant for whom an image of this name was built; empty for any other image.
std::string tenant_of(std::string_view name);

// With its registry in front, as in docker.io/library/python:3.
std::string full_reference(const std::string& canonical);

std::string encode_config(const ImageConfig& config);

// The members of a JSON object, if there is one, whose values are strings.
std::map<std::string, std::string> read_labels(const Json* object);

// What image.json says.
struct ImageRecord {
  static ImageRecord of(const ImageConfig& config, const Disk& disk);
  std::string encode() const;

  std::string id;
  ImageConfig config;
  std::string disk;                // empty in format 1
  std::vector<std::string> cache;  // other disks that its build made, which stay for as long as it does
};

std::string built_in_folder(const Install& install, const std::string& name);

// Whether `ref` is at least 12 digits of this id, with or without "sha256:".
bool abbreviates(std::string_view ref, std::string_view id);

// Says how to get the image, and names the nearest of those there are.
Failure unknown_image(const std::string& ref, const std::vector<std::string>& known);

// Names here are canonical.
class ImageStore {
 public:
  explicit ImageStore(const Home& home) : root_(home.data + "/images"), disks_(root_) {}

  const DiskStore& disks() const { return disks_; }

  // Fails with ENOENT if there is no such name.
  Result<std::string> id_of(const std::string& name) const;
  std::string folder_of(const std::string& id) const { return root_ + "/content/" + id; }
  std::vector<std::string> names() const { return image_names_in("names"); }

  // Opens a folder that holds an image's record.
  Result<Image> open_folder(const std::string& folder, const std::string& name) const;

  // Stores the record, and points the names at it. The caller's draft holds its disks.
  Result<> publish(const ImageRecord& record, const std::vector<std::string>& names,
                   bool is_cached = false) const;
  Result<> remove(const std::string& name) const;

  // Counts as a use of a cached name, and does nothing to any other.
  void touch(const std::string& name) const;

  // What the cached names of each tenant take, beyond what the images that are not cached need.
  Uses cached_sizes() const;

  // Removes the tenant's cached names that were used longest ago, until the rest take at most this much.
  Result<> trim_cached(const std::string& tenant, std::uint64_t max_bytes) const;

  // Keeps these disks until the name is next stored or removed, so that a second try of its build is quick.
  Result<> keep_unfinished(const std::string& name, const std::vector<std::string>& disks) const;
  void forget_failed_builds() const;

  // Removes content that has no name, and what crashed imports left. Returns the bytes freed.
  std::uint64_t collect_garbage() const;

 private:
  std::string file_for(const char* folder, std::string name) const;
  std::vector<std::string> image_names_in(const char* folder) const;
  Result<std::set<std::string>> disks_of(const std::string& id) const;

  std::set<std::string> files_of(const std::string& name) const;
  // The cached names, newest first. `needed` gets the files of all other names.
  std::vector<std::string> cached_names(std::set<std::string>& needed) const;

  std::string root_;
  DiskStore disks_;
};

}  // namespace mayfly::rootfs
