// COPY, ADD and WORKDIR: files go straight into the new layer, and no VM is needed.
#pragma once

#include "rootfs/dockerfile/sources.h"
#include "rootfs/erofs_writer.h"

namespace mayfly::rootfs::dockerfile {

struct Copy {
  // For a folder, its content is copied. An item with no source is a here-document, with its text in
  // `file.target`.
  struct Item {
    Source* source;
    SourceFile file;
    std::string name;
  };

  // Finds what a source of the instruction names. A pattern may fit nothing.
  Result<> add_items(Source& source, std::string_view pattern);

  // A hash of everything that decides the outcome, except the files' times.
  Result<std::string> digest() const;

  // `budget` bounds the files' data.
  Result<> apply(ErofsWriter& writer, Budget& budget) const;

  std::vector<Item> items;
  std::string destination;  // absolute; a slash at its end makes it a folder
  std::optional<std::pair<uid_t, gid_t>> owner;
  std::optional<std::uint32_t> mode;
};

}  // namespace mayfly::rootfs::dockerfile
