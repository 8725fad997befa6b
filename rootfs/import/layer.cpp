#include "rootfs/import/layer.h"

#include <vector>

#include "lib/base/text.h"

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

}  // namespace mayfly::rootfs
