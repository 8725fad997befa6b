#include "rootfs/file_tree.h"

#include <climits>

#include "lib/base/units.h"

namespace mayfly::rootfs {
namespace {

// Takes the next component off the path; empty when there is none.
std::string_view take_name(std::string_view& path) {
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(name.size() + 1, path.size()));
    if (!name.empty() && name != ".") return name;
  }
  return {};
}

bool is_root(std::string_view path) { return take_name(path).empty(); }

Result<> check_path(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) return fail("the path holds a NUL character");
  std::size_t depth = 0;
  for (auto name = take_name(path); !name.empty(); name = take_name(path)) {
    if (name == "..") return fail("the path holds '..'");
    if (name.size() > max_name_bytes) return fail("a name is longer than {} bytes", max_name_bytes);
    if (++depth > max_depth) return fail("folders nest deeper than {} levels", max_depth);
  }
  return {};
}

}  // namespace

const FileTree::Node* FileTree::Node::child(std::string_view name) const {
  const auto found = children.find(name);
  return found == children.end() ? nullptr : found->second.node;
}

const FileTree::Node* FileTree::find(std::string_view path) const {
  const Node* node = &root();
  for (auto name = take_name(path); node != nullptr && !name.empty(); name = take_name(path)) {
    node = node->child(name);
  }
  return node;
}

Result<const FileTree::Node*> FileTree::add(std::string_view path, std::uint32_t type,
                                            std::string_view target) {
  if (type == S_IFDIR && is_root(path)) return &root();
  if (type == S_IFLNK && (target.empty() || target.size() >= PATH_MAX || target.find('\0') != target.npos)) {
    return fail("a symlink's target must be 1 to {} bytes, with no NUL", PATH_MAX - 1);
  }
  TRY(charge(target.size()));
  Entry* entry = TRY(make_entry(path));
  if (type == S_IFDIR && entry->node != nullptr && entry->node->is_directory()) return entry->node;
  entry->node = make_node(type);
  entry->node->target = target;
  return entry->node;
}

Result<> FileTree::link(std::string_view path, std::string_view existing) {
  const Node* node = find(existing);
  if (node == nullptr) return fail("the hard link's target '{}' does not exist", existing);
  if (node->is_directory()) return fail("the hard link's target '{}' is a folder", existing);
  return link(path, *node);
}

Result<> FileTree::link(std::string_view path, const Node& existing) {
  Entry* entry = TRY(make_entry(path));
  entry->node = &nodes_[existing.index];
  return {};
}

Result<> FileTree::charge(std::size_t bytes) {
  text_bytes_ += bytes;
  if (text_bytes_ <= max_tree_text_bytes) return {};
  return fail("names, link targets and attributes come to more than {}", format_size(max_tree_text_bytes));
}

void FileTree::remove(std::string_view path) {
  const auto [folder, name] = locate(path);
  if (folder != nullptr) folder->children.erase(std::string(name));
}

void FileTree::remove_lower(std::string_view path) {
  const auto [folder, name] = locate(path);
  if (folder == nullptr) return;
  const auto found = folder->children.find(name);
  if (found->second.layer == layer_) {
    clear_lower(*found->second.node);
  } else {
    folder->children.erase(found);
  }
}

void FileTree::remove_lower_children(std::string_view path) {
  if (const Node* folder = find(path)) clear_lower(nodes_[folder->index]);
}

// The folder is null unless the entry exists.
FileTree::Place FileTree::locate(std::string_view path) {
  Place place;
  const Node* node = &root();
  for (auto name = take_name(path); !name.empty(); name = take_name(path)) {
    place = {&nodes_[node->index], name};
    node = node->child(name);
    if (node == nullptr) return {};
  }
  return place;
}

// The entry's node is null if it is new.
Result<FileTree::Entry*> FileTree::make_entry(std::string_view path) {
  TRY(check_path(path));
  if (is_root(path)) return fail("the root must be a folder");
  ++entries_;
  Node* folder = &nodes_.front();
  for (;;) {
    if (entries_ > max_entries) return fail("there are more than {} files", max_entries);
    const std::string_view name = take_name(path);
    Entry* entry = TRY(make_child(*folder, name));
    if (is_root(path)) return entry;
    if (entry->node == nullptr) {
      entry->node = make_node(S_IFDIR);
      ++entries_;
    }
    if (!entry->node->is_directory()) return fail("its parent '{}' is not a folder", name);
    folder = entry->node;
  }
}

Result<FileTree::Entry*> FileTree::make_child(Node& folder, std::string_view name) {
  auto found = folder.children.lower_bound(name);
  if (found == folder.children.end() || found->first != name) {
    TRY(charge(name.size()));
    found = folder.children.emplace_hint(found, name, Entry());
  }
  found->second.layer = layer_;
  return &found->second;
}

FileTree::Node* FileTree::make_node(std::uint32_t type) {
  return &nodes_.emplace_back(Node{.type = type, .index = nodes_.size()});
}

void FileTree::clear_lower(Node& folder) {
  // Once is enough in a layer, so repeated whiteouts cannot make the work quadratic.
  if (std::exchange(folder.cleared_in, layer_) == layer_) return;
  std::erase_if(folder.children, [&](const auto& child) { return child.second.layer != layer_; });
  for (auto& [name, entry] : folder.children) clear_lower(*entry.node);
}

}  // namespace mayfly::rootfs
