// The trees that COPY reads: the build's folder, or a disk.
#pragma once

#include <memory>

#include "rootfs/disk.h"
#include "rootfs/dockerfile/ignore.h"
#include "rootfs/import/bundle.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs::dockerfile {

struct SourceFile : TarEntry {
  std::string identity;  // the same for all names of a file that has several; else empty
};

// Paths are clean, relative to the root, and have no symlink among their folders.
class Source {
 public:
  virtual ~Source() = default;

  virtual Result<std::optional<SourceFile>> find(const std::string& path) = 0;

  // Sorted. Some may turn out to be missing or ignored.
  virtual Result<Words> list(const std::string& folder) = 0;

  virtual Result<Stream> read(const SourceFile& file) = 0;

  // Identifies the whole tree's content. Empty for a folder, whose files have to be hashed instead.
  virtual std::string id() const = 0;

  // Takes any path. Symlinks are followed as if the tree were the root, so none leads out of it.
  Result<std::optional<SourceFile>> resolve(std::string_view path);

  // The paths that match the pattern.
  Result<Words> glob(std::string_view pattern);

  // A small file's content; empty if there is none.
  Result<std::string> read_text(std::string_view path);
};

// Its files all count as root's.
class FolderSource final : public Source {
 public:
  FolderSource(Fd folder, IgnoreRules rules) : folder_(std::move(folder)), rules_(std::move(rules)) {}

  Result<std::optional<SourceFile>> find(const std::string& path) override;
  Result<Words> list(const std::string& folder) override;
  Result<Stream> read(const SourceFile& file) override;
  std::string id() const override { return ""; }

  // Fails if the file has changed since it was first opened, so that a step's cache key stands for what it
  // copied.
  Result<Blob> open(const SourceFile& file);

 private:
  Result<Fd> open_inside(const std::string& path, int flags) const;
  Result<bool> holds_anything(const std::string& folder);

  Fd folder_;
  IgnoreRules rules_;
  std::map<std::string, std::string> versions_;
};

std::unique_ptr<Source> disk_source(Disk disk);

std::string join_path(std::string_view folder, std::string_view name);

}  // namespace mayfly::rootfs::dockerfile
