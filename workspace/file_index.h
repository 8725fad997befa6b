// A manifest in two parts, so that the cost of a write-back follows the change and not the mount's size.
//
// The *skeleton* has what the guards may look at whatever has changed: folders, symlinks and git's files. It
// is sent with each job. The other files, which are nearly all of a large mount, are in a sorted table in
// shared memory, from which a job takes those that it needs.
#pragma once

#include <memory>
#include <set>

#include "lib/base/fd.h"
#include "workspace/manifest.h"

namespace mayfly::workspace {

class FileIndex {
 public:
  // Maps the table of a SplitManifest. A file that holds none gives an empty index.
  static Result<FileIndex> open(int table);

  std::uint64_t bytes() const { return table_.size(); }
  std::optional<Node> find(std::string_view path) const;
  // Adds to the manifest the file at this path, or with `and_beneath` also those under it.
  void add_to(Manifest& manifest, std::string_view path, bool and_beneath) const;
  // Returns a later manifest without the files that it has just as they are here. Those of this index that it
  // lacks, or has in another version, are put in `outdated`.
  Manifest subtract_from(const Manifest& later, std::set<std::string>& outdated) const;

 private:
  std::uint64_t number_at(std::size_t index) const;
  std::size_t count() const { return table_.empty() ? 0 : number_at(0); }
  std::string_view path_at(std::size_t index) const;
  std::string_view encoded_node_at(std::size_t index) const;
  Node node_at(std::size_t index) const;
  std::size_t lower_bound(std::string_view path) const;

  std::shared_ptr<void> mapping_;
  // The count, then for each file the offset of its path and that of its node, then the end's offset.
  std::string_view table_;
};

struct SplitManifest {
  static Result<SplitManifest> of(const Manifest& manifest);

  std::optional<Node> find(std::string_view path) const;
  // Whether it is a git folder or lies in one. Any folder that has a HEAD counts.
  bool is_in_git(std::string_view path) const;

  Tree skeleton;
  std::set<std::string, std::less<>> git_folders;
  Fd table;  // sealed, so that no job can change it for the next
  FileIndex files;
};

}  // namespace mayfly::workspace
