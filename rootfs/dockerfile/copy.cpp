#include "rootfs/dockerfile/copy.h"

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"
#include "rootfs/import/layer.h"

namespace mayfly::rootfs::dockerfile {
namespace {

// Gets each file with its path from the item's folder, and a folder before what is in it.
using Visit = std::function<Result<>(const SourceFile& file, const std::string& path)>;

Result<> walk(Source& source, const SourceFile& folder, const std::string& start, const Visit& visit) {
  for (const auto& name : TRY(source.list(folder.path))) {
    const auto file = TRY(source.find(join_path(folder.path, name)));
    if (!file) continue;
    const std::string path = join_path(start, name);
    TRY(visit(*file, path));
    if (file->type == S_IFDIR) TRY(walk(source, *file, path, visit));
  }
  return {};
}

class Placer {
 public:
  Placer(const Copy& copy, ErofsWriter& writer, Budget& budget)
      : copy_(copy), writer_(writer), budget_(budget) {}

  Result<> run() {
    const std::string& destination = copy_.destination;
    const bool is_folder = destination.ends_with('/') || TRY(is_a_folder(destination));
    if (copy_.items.empty() && is_folder) return make_folder(destination);
    if (!is_folder && copy_.items.size() > 1)
      return fail("with several sources, the destination must end with /");
    for (const Copy::Item& item : copy_.items) {
      if (item.file.type == S_IFDIR) {
        TRY(make_folder(destination));
        TRY(walk(*item.source, item.file, destination, std::bind_front(&Placer::place, this, item.source)));
      } else {
        TRY(make_folder(is_folder ? destination : parent_path(destination)));
        TRY(place(item.source, item.file, is_folder ? join_path(destination, item.name) : destination));
      }
    }
    return {};
  }

 private:
  // Where the path leads in the image if every symlink is followed.
  Result<std::string> real(const std::string& path) const {
    return clean_path(TRY(resolve_parents(writer_.tree(), path + "/x")) + "/..");
  }

  Result<bool> is_a_folder(const std::string& path) const {
    const auto* node = writer_.tree().find(TRY(real(path)));
    return node != nullptr && node->is_directory();
  }

  Result<> make_folder(const std::string& path) {
    const auto [uid, gid] = copy_.owner.value_or(std::pair<uid_t, gid_t>());
    const std::string whole = TRY(real(path));
    std::string at;
    for (const auto name : split(whole, '/')) {
      at = join_path(at, name);
      const auto* node = writer_.tree().find(at);
      if (node == nullptr) TRY(writer_.add_directory(at, {.uid = uid, .gid = gid}));
      if (node != nullptr && !node->is_directory()) return fail("/{} is not a folder", at);
    }
    return {};
  }

  Result<> place(Source* source, const SourceFile& file, const std::string& wanted) {
    const std::string path = TRY(resolve_parents(writer_.tree(), wanted));
    const auto* there = writer_.tree().find(path);
    // A symlink to a folder stays, as /bin must where it leads to /usr/bin.
    if (file.type == S_IFDIR && there != nullptr && there->type == S_IFLNK && TRY(is_a_folder(path)))
      return {};
    if (file.type != S_IFDIR && there != nullptr && there->is_directory())
      return fail("a file cannot replace the folder /{}", path);
    if (!file.identity.empty()) {
      const auto& first = linked_[{source, file.identity}];
      if (first != nullptr) return writer_.tree().link(path, *first);
    }
    TRY(write(source, file, path));
    if (!file.identity.empty()) linked_[{source, file.identity}] = writer_.tree().find(path);
    return {};
  }

  Result<> write(Source* source, const SourceFile& file, const std::string& path) {
    Attributes attributes = file.attributes;
    if (copy_.owner) std::tie(attributes.uid, attributes.gid) = *copy_.owner;
    attributes.mode = copy_.mode.value_or(attributes.mode);
    if (source == nullptr) return writer_.add_file(path, attributes, file.target);
    if (file.type == S_IFDIR) return writer_.add_directory(path, attributes);
    if (file.type == S_IFLNK) return writer_.add_symlink(path, attributes, file.target);
    if (file.type != S_IFREG) return writer_.add_special(path, attributes, file.type, file.device);
    TRY(budget_.spend(file.size));
    const Stream data = TRY(source->read(file));
    return writer_.add_file(path, attributes, file.size,
                            [&](std::span<char> buffer) { return read_exactly(data, buffer); });
  }

  const Copy& copy_;
  ErofsWriter& writer_;
  Budget& budget_;
  std::map<std::pair<Source*, std::string>, const FileTree::Node*> linked_;
};

}  // namespace

Result<> Copy::add_items(Source& source, std::string_view pattern) {
  const std::string clean = clean_path(pattern);
  const bool has_wildcards = clean.find_first_of("*?[") != std::string::npos;
  for (const auto& path : has_wildcards ? TRY(source.glob(clean)) : Words{clean}) {
    auto file = TRY(source.resolve(path));
    // A pattern may fit a symlink that leads nowhere.
    if (!file && has_wildcards) file = TRY(source.find(path));
    if (file) {
      items.push_back({&source, std::move(*file), file_name(path)});
    } else if (!has_wildcards) {
      return with_hint(fail("there is no file '{}'", pattern),
                       source.id().empty()
                           ? "it must be inside the build's folder, and not left out by .dockerignore"
                           : "");
    }
  }
  return {};
}

Result<std::string> Copy::digest() const {
  Sha256 hash;
  const auto add = [&hash](const auto&... values) {
    wire::Encoder encoder;
    encoder(values...);
    hash.update(encoder.bytes);
  };
  add(destination, owner, mode);
  std::map<std::string, std::string> first_names;
  for (const auto& [source, item, name] : items) {
    if (source == nullptr || !source->id().empty()) {
      add(source == nullptr ? item.target : source->id(), item.path, name);
      continue;
    }
    const Visit visit = [&, from = source](const SourceFile& file, const std::string& path) -> Result<> {
      add(path, file.type, file.attributes.mode, file.size, file.target, file.device,
          file.identity.empty() ? "" : first_names.try_emplace(file.identity, path).first->second);
      return file.size == 0 ? Result<>() : drain(hashed(TRY(from->read(file)), hash));
    };
    add(name, item.type);
    TRY(item.type == S_IFDIR ? walk(*source, item, "", visit) : visit(item, ""));
  }
  return hash.finish();
}

Result<> Copy::apply(ErofsWriter& writer, Budget& budget) const {
  return Placer(*this, writer, budget).run();
}

}  // namespace mayfly::rootfs::dockerfile
