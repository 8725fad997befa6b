// Where images are kept, under home.data/images:
//
//   content/ID/disk.erofs, image.json    never change; the installed default image is such a folder too
//   names/NAME                           holds an ID; each '/' of the name is a '+'
//   drafts/RANDOM/                       an import under way, which holds the folder's lock
//
// Whoever changes content/ or names/ holds the lock of the whole store. Readers take none.
#pragma once

#include <string>
#include <vector>

#include "rootfs/image.h"

namespace mayfly::rootfs {

// The version of the format of image.json and of the disk beside it.
inline constexpr int image_format = 1;

inline constexpr const char* default_image_name = "default";
inline constexpr const char* disk_file = "disk.erofs";
inline constexpr const char* record_file = "image.json";

// Checks a name, and gives its shortest form: without Docker Hub's prefix or ":latest".
Result<std::string> canonical_name(std::string_view name);

std::string encode_config(const ImageConfig& config);
std::string encode_record(const std::string& id, const ImageConfig& config);

// Opens a folder that holds a disk and its record.
Result<Image> open_image_folder(const std::string& folder, const std::string& name);

std::string default_image_folder(const Install& install);

// Whether `ref` is at least 12 digits of this id, with or without "sha256:".
bool abbreviates(std::string_view ref, std::string_view id);

// Says how to get the image, and names the nearest of those there are.
Failure unknown_image(const std::string& ref, const std::vector<std::string>& known);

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

// Names here are canonical.
class ImageStore {
 public:
  explicit ImageStore(const Home& home) : root_(home.data + "/images") {}

  // Fails with ENOENT if there is no such name.
  Result<std::string> id_of(const std::string& name) const;
  std::string folder_of(const std::string& id) const { return root_ + "/content/" + id; }
  std::vector<std::string> names() const;

  Result<Draft> make_draft() const;

  // Moves a finished image's files into the store, and points the names at it.
  Result<> publish(const std::string& folder, const std::string& id,
                   const std::vector<std::string>& names) const;
  Result<> remove(const std::string& name) const;

  std::uint64_t collect_garbage() const;

 private:
  std::string name_file(std::string name) const;

  std::string root_;
};

}  // namespace mayfly::rootfs
