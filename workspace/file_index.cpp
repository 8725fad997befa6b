#include "workspace/file_index.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <ranges>

#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

using Entry = std::pair<std::string, Node>;

std::string make_table(std::vector<const Entry*> files) {
  std::ranges::sort(files, {}, [](const Entry* file) -> const std::string& { return file->first; });
  std::vector<std::uint64_t> numbers{files.size()};
  wire::Encoder<> table{std::string((2 * files.size() + 2) * sizeof(std::uint64_t), '\0')};
  for (const Entry* file : files) {
    numbers.push_back(table.bytes.size());
    table.bytes += file->first;
    numbers.push_back(table.bytes.size());
    table(file->second);
  }
  numbers.push_back(table.bytes.size());
  std::memcpy(table.bytes.data(), numbers.data(), numbers.size() * sizeof(std::uint64_t));
  return std::move(table.bytes);
}

}  // namespace

Result<FileIndex> FileIndex::open(int table) {
  FileIndex self;
  Status status{};
  if (::fstat(table, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return self;
  const auto size = static_cast<std::size_t>(status.st_size);
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, table, 0);
  if (start == MAP_FAILED) return fail_errno("cannot read the list of a mount's files");
  self.mapping_.reset(start, [size](void* mapped) { ::munmap(mapped, size); });
  self.table_ = {static_cast<const char*>(start), size};
  return self;
}

std::uint64_t FileIndex::number_at(std::size_t index) const {
  std::uint64_t number = 0;
  std::memcpy(&number, &table_[index * sizeof number], sizeof number);
  return number;
}

std::string_view FileIndex::path_at(std::size_t index) const {
  return table_.substr(0, number_at(2 * index + 2)).substr(number_at(2 * index + 1));
}

std::string_view FileIndex::encoded_node_at(std::size_t index) const {
  return table_.substr(0, number_at(2 * index + 3)).substr(number_at(2 * index + 2));
}

Node FileIndex::node_at(std::size_t index) const {
  return wire::decode<Node>(encoded_node_at(index)).value_or(Node());
}

std::size_t FileIndex::lower_bound(std::string_view path) const {
  std::size_t low = 0;
  for (std::size_t high = count(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (path_at(middle) < path) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

std::optional<Node> FileIndex::find(std::string_view path) const {
  const std::size_t index = lower_bound(path);
  return index < count() && path_at(index) == path ? std::optional(node_at(index)) : std::nullopt;
}

void FileIndex::add_to(Manifest& manifest, std::string_view path, bool and_beneath) const {
  if (auto node = find(path)) manifest.nodes.emplace_back(path, *std::move(node));
  if (!and_beneath) return;
  const std::string prefix = path.empty() ? "" : std::string(path) + "/";
  for (std::size_t index = lower_bound(prefix); index < count() && path_at(index).starts_with(prefix);
       ++index)
    manifest.nodes.emplace_back(path_at(index), node_at(index));
}

Manifest FileIndex::subtract_from(const Manifest& later, std::set<std::string>& outdated) const {
  Manifest rest{{}, later.withheld, later.checkouts, later.protected_paths};
  std::vector<bool> is_current(count());
  std::size_t next = 0;
  for (const auto& [path, node] : later.nodes) {
    // Both are in nearly the same order.
    const std::size_t index = next < count() && path_at(next) == path ? next : lower_bound(path);
    if (index < count() && path_at(index) == path && encoded_node_at(index) == wire::encode(node)) {
      is_current[index] = true;
      next = index + 1;
    } else {
      rest.nodes.emplace_back(path, node);
    }
  }
  for (std::size_t index = 0; index < count(); ++index) {
    if (!is_current[index]) outdated.emplace(path_at(index));
  }
  return rest;
}

Result<SplitManifest> SplitManifest::of(const Manifest& manifest) {
  SplitManifest self;
  for (const auto& [path, node] : manifest.nodes) {
    if (name_of(path) == "HEAD") self.git_folders.emplace(folder_of(path));
  }
  std::vector<const Entry*> files;
  for (const Entry& entry : manifest.nodes) {
    const auto& [path, node] = entry;
    // A virtualenv is known by its pyvenv.cfg.
    if (node.kind != Kind::file || name_of(path).starts_with(".git") || name_of(path) == "pyvenv.cfg" ||
        self.is_in_git(path)) {
      self.skeleton.insert(entry);
    } else {
      files.push_back(&entry);
    }
  }
  self.table = TRY(make_memory_file("files", make_table(std::move(files))));
  TRY(check(::fcntl(self.table.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW),
            "cannot seal the list of a mount's files"));
  self.files = TRY(FileIndex::open(self.table.get()));
  return self;
}

std::optional<Node> SplitManifest::find(std::string_view path) const {
  const auto found = skeleton.find(path);
  return found == skeleton.end() ? files.find(path) : found->second;
}

bool SplitManifest::is_in_git(std::string_view path) const {
  while (!path.empty() && !git_folders.contains(path) && name_of(path) != ".git") path = folder_of(path);
  return !path.empty() || git_folders.contains("");
}

}  // namespace mayfly::workspace
