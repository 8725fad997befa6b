#include "rootfs/import/layer.h"

#include <vector>

#include "lib/base/text.h"
#include "rootfs/erofs_reader.h"

namespace mayfly::rootfs {
namespace {

constexpr std::string_view whiteout_prefix = ".wh.";
constexpr std::string_view opaque_marker = ".wh..wh..opq";

// AUFS kept its own files under such names, and old layers hold hard links into one of its folders.
constexpr std::string_view aufs_prefix = ".wh..wh.";
constexpr std::string_view aufs_links = ".wh..wh.plnk";

// Against symlink loops, and long link targets that would make every entry slow to resolve.
constexpr int max_symlinks = 40;  // as in Linux
constexpr std::size_t max_steps = 4 * max_depth;

// Walks the image's tree a name at a time. ".." and absolute symlinks stop at the image's root, so no path in
// a layer can lead out of it.
class Walk {
 public:
  explicit Walk(const FileTree& tree) : root_(tree.root()) {}

  Result<> follow(std::string_view path) {
    for (const std::string_view name : split(path, '/')) TRY(step(name));
    return {};
  }

  std::string path_to(std::string_view last) const {
    std::string path;
    for (const Step& taken : trail_) path.append(taken.name).push_back('/');
    return path.append(last);
  }

 private:
  struct Step {
    std::string_view name;
    const FileTree::Node* node;  // null if it does not exist
  };

  Result<> step(std::string_view name) {
    if (++steps_ > max_steps) return fail("folders nest deeper than {} levels", max_depth);
    if (name == ".." && !trail_.empty()) trail_.pop_back();
    if (name.empty() || name == "." || name == "..") return {};
    const FileTree::Node* folder = trail_.empty() ? &root_ : trail_.back().node;
    const FileTree::Node* node = folder == nullptr ? nullptr : folder->child(name);
    if (node == nullptr || node->type != S_IFLNK) {
      trail_.push_back({name, node});
      return {};
    }
    if (++symlinks_ > max_symlinks) return fail("its path goes through more than {} symlinks", max_symlinks);
    if (node->target.starts_with('/')) trail_.clear();
    return follow(node->target);
  }

  const FileTree::Node& root_;
  std::vector<Step> trail_;
  std::size_t steps_ = 0;
  int symlinks_ = 0;
};

// Splits a clean path after its last slash.
std::pair<std::string_view, std::string_view> split_last(std::string_view path) {
  const std::size_t start = path.rfind('/') + 1;
  return {path.substr(0, start), path.substr(start)};
}

// Only its name makes a whiteout: some builders store them as hard links to one another.
Result<> apply_whiteout(FileTree& tree, std::string_view folder, std::string_view name) {
  if (name == opaque_marker) tree.remove_lower_children(folder);
  if (name.starts_with(aufs_prefix)) return {};
  name.remove_prefix(whiteout_prefix.size());
  // ".wh." and ".wh.." would otherwise delete the folder that holds them.
  if (name.empty() || name == "." || name == "..") return fail("the whiteout names no file");
  tree.remove_lower(std::string(folder).append(name));
  return {};
}

Result<> add_hard_link(ErofsWriter& writer, const std::string& path, const TarEntry& entry) {
  const std::string existing = TRY(resolve_parents(writer.tree(), entry.target));
  // A builder that joins identical files may link an empty one to a whiteout.
  if (split_last(existing).second.starts_with(whiteout_prefix)) {
    return writer.add_file(path, entry.attributes, "");
  }
  return writer.add_hard_link(path, existing);
}

Result<> apply_entry(const TarEntry& entry, TarReader& tar, ErofsWriter& writer, Budget& budget) {
  const std::string path = TRY(resolve_parents(writer.tree(), entry.path));
  if (const auto [folder, name] = split_last(path); name.starts_with(whiteout_prefix)) {
    return apply_whiteout(writer.tree(), folder, name);
  }
  switch (entry.type) {
    case 0: return add_hard_link(writer, path, entry);
    case S_IFDIR: return writer.add_directory(path, entry.attributes);
    case S_IFLNK: return writer.add_symlink(path, entry.attributes, entry.target);
    case S_IFREG:
      TRY(budget.spend(entry.size));
      return writer.add_file(path, entry.attributes, entry.size,
                             [&](std::span<char> buffer) { return tar.read(buffer); });
    default: return writer.add_special(path, entry.attributes, entry.type, entry.device);
  }
}

using File = ErofsReader::File;

bool is_same(const Attributes& one, const Attributes& other) {
  const auto parts = [](const Attributes& all) {
    return std::tie(all.mode, all.uid, all.gid, all.mtime.tv_sec, all.mtime.tv_nsec, all.xattrs);
  };
  return parts(one) == parts(other);
}

class Diff {
 public:
  Diff(const Disk& lower, const Disk& upper, TarWriter& tar)
      : lower_(lower), upper_(upper), has_lower_(!lower.id.empty()), tar_(tar) {}

  // A runtime that keeps layers apart cannot link to a lower one's file. So a file that gets a new name is
  // written again with all its names, and the first walk only finds out which those are.
  Result<> run() {
    const auto old_root = has_lower_ ? std::optional(TRY(lower_.root())) : std::nullopt;
    TRY(walk(old_root, TRY(upper_.root()), "./"));
    is_writing_ = true;
    return walk(old_root, TRY(upper_.root()), "./");
  }

 private:
  Result<> walk(const std::optional<File>& old, const File& folder, const std::string& path) {
    unwritten_.push_back({.path = path, .type = S_IFDIR, .attributes = folder.attributes});
    if (!old || old->type != S_IFDIR || !is_same(old->attributes, folder.attributes)) TRY(write_folders());
    const std::string start = path == "./" ? "" : path;
    const auto before = old ? TRY(lower_.list(*old)) : ErofsReader::Listing();
    const auto now = TRY(upper_.list(folder));
    for (const auto& [name, nid] : before) {
      if (!now.contains(name))
        TRY(write({.path = fmt::format("{}{}{}", start, whiteout_prefix, name), .type = S_IFREG}));
    }
    for (const auto& [name, nid] : now) {
      if (name.starts_with(whiteout_prefix)) return fail("no layer can hold a file named /{}{}", start, name);
      const File file = TRY(upper_.open(nid));
      const auto was = before.find(name);
      if (file.type == S_IFDIR) {
        TRY(walk(was == before.end() ? std::nullopt : std::optional(TRY(lower_.open(was->second))), file,
                 start + name + "/"));
      } else if (was == before.end() || was->second != nid || written_.contains(nid)) {
        TRY(write_file(file, start + name));
      }
    }
    if (!unwritten_.empty()) unwritten_.pop_back();
    return {};
  }

  Result<> write_file(const File& file, const std::string& path) {
    TarEntry entry{.path = path,
                   .type = file.type,
                   .attributes = file.attributes,
                   .size = file.size,
                   .device = file.device};
    if (file.links > 1) {
      std::string& first = written_[file.nid];
      if (!first.empty()) return write({.path = path, .target = first, .attributes = file.attributes});
      if (is_writing_) first = path;
    }
    if (file.type == S_IFLNK) entry.target = TRY(upper_.read_all(file));
    return write(entry, upper_.read(file));
  }

  Result<> write(const TarEntry& entry, const Stream& data = {}) {
    TRY(write_folders());
    return is_writing_ ? tar_.add(entry, data) : Result<>();
  }

  Result<> write_folders() {
    for (const TarEntry& folder : std::exchange(unwritten_, {})) {
      if (is_writing_) TRY(tar_.add(folder));
    }
    return {};
  }

  const ErofsReader lower_;
  const ErofsReader upper_;
  const bool has_lower_;
  TarWriter& tar_;
  bool is_writing_ = false;
  std::vector<TarEntry> unwritten_;  // folders above, which are needed only if something in them is
  std::map<std::uint64_t, std::string> written_;  // files with several names, each with its first in the tar
};

}  // namespace

Result<std::string> resolve_parents(const FileTree& tree, std::string_view path) {
  const std::string clean = clean_path(path);
  const auto [folder, name] = split_last(clean);
  Walk walk(tree);
  TRY(walk.follow(folder));
  return walk.path_to(name);
}

Result<> apply_layer(TarReader& tar, ErofsWriter& writer, Budget& budget) {
  writer.tree().next_layer();
  std::size_t count = 0;
  while (const auto entry = TRY(tar.next())) {
    // The tree limits the entries that are added, but not whiteouts, of which a tar could hold any number.
    if (++count > max_entries) return fail("the tar has more than {} entries", max_entries);
    if (auto applied = apply_entry(*entry, tar, writer, budget); !applied) {
      return in_context(entry->path.substr(0, 200), applied.error());
    }
  }
  writer.tree().remove(aufs_links);
  return {};
}

Result<> write_layer_diff(const Disk& lower, const Disk& upper, TarWriter& tar) {
  return Diff(lower, upper, tar).run();
}

}  // namespace mayfly::rootfs
