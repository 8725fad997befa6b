// What must hold of any image that reaches the store, whatever it was made from.
#pragma once

#include <sys/stat.h>

#include <set>

#include "rootfs/erofs_reader.h"
#include "rootfs/image_store.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {

// The disk must read back as a tree of plain names, in which no folder has two.
inline void check_folder(rootfs::ErofsReader& disk, const rootfs::ErofsReader::File& folder,
                         std::set<std::uint64_t>& folders) {
  EXPECT(folders.insert(folder.nid).second);
  const std::string listing = disk.read_all(folder).value();
  const auto entries = rootfs::erofs::decode_directory(listing).value();
  for (const auto& entry : entries) {
    if (entry.name == "." || entry.name == "..") continue;
    EXPECT(!entry.name.empty() && entry.name.find_first_of("/\0", 0, 2) == std::string::npos);
    const auto file = disk.find(folder, entry.name).value().value();
    EXPECT(file.links > 0 && file.attributes.mtime.tv_nsec < 1'000'000'000);
    if (file.type == S_IFDIR) {
      check_folder(disk, file, folders);
    } else {
      EXPECT(disk.read_all(file));
    }
  }
}

inline void check_stored_image(const rootfs::ImageStore& store, const std::string& name) {
  const rootfs::Image image = store.open_folder(store.folder_of(store.id_of(name).value()), name).value();
  rootfs::ErofsReader disk(image.disk);
  std::set<std::uint64_t> folders;
  check_folder(disk, disk.root().value(), folders);
}

}  // namespace mayfly::fuzz
