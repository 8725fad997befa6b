#include "rootfs/image.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "rootfs/image_store.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t min_id_digits = 12;

Result<Image> open_stored(const ImageStore& store, const std::string& name, const std::string& id) {
  auto image = store.open_folder(store.folder_of(id), name);
  if (image) return image;
  // An import may have taken the name, and removed the old content, since the id was read.
  if (const auto now = store.id_of(name); now && *now != id) return open_stored(store, name, *now);
  if (image.error().hint.empty()) image.error().hint = "import or pull the image again";
  return in_context(fmt::format("cannot use the image '{}'", name), image.error());
}

Result<Image> open_installed(const ImageStore& store, const Install& install, const std::string& name) {
  auto image = store.open_folder(built_in_folder(install, name), name);
  if (image) return image;
  return with_hint(in_context(fmt::format("cannot use the {} image", name), image.error()),
                   install.how_to_repair() + "; --image chooses another image");
}

Result<Image> open_by_id(const ImageStore& store, const Install& install, const std::string& ref) {
  std::vector<std::string> names = store.names();
  for (const auto& name : names) {
    if (const auto id = store.id_of(name); id && abbreviates(ref, *id)) return open_stored(store, name, *id);
  }
  for (const char* name : built_in_images) {
    if (auto installed = open_installed(store, install, name); installed && abbreviates(ref, installed->id))
      return installed;
  }
  // One tenant must not learn the names of another's images.
  std::erase_if(names, [](const std::string& name) { return name.starts_with(built_prefix); });
  names.insert(names.end(), built_in_images.begin(), built_in_images.end());
  return unknown_image(ref, names);
}

}  // namespace

bool is_built_in(std::string_view name) { return std::ranges::count(built_in_images, name) > 0; }

std::string built_in_folder(const Install& install, const std::string& name) {
  return install.file(name + "-image");
}

bool abbreviates(std::string_view ref, std::string_view id) {
  if (ref.starts_with("sha256:")) ref.remove_prefix(ref.find(':') + 1);
  return ref.size() >= min_id_digits && id.starts_with(ref);
}

Failure unknown_image(const std::string& ref, const std::vector<std::string>& known) {
  return with_hint(
      fail(ErrorKind::not_found, "there is no image named '{}'; the nearest is '{}'", ref,
           nearest(ref, known)),
      fmt::format("get it with `mayfly image pull {0}` or `mayfly image import --name {0} FILE`", ref));
}

Result<Image> open_image(const Home& home, const Install& install, const std::string& ref) {
  const ImageStore store(home);
  if (ref.starts_with('@')) {
    Disk disk = TRY(store.disks().open(ref.substr(1)));
    return Image{ref, ref.substr(1), std::move(disk)};
  }
  const std::string name = TRY(canonical_name(ref));
  const auto id = store.id_of(name);
  if (id) return open_stored(store, name, *id);
  if (id.error().errnum != ENOENT) return Failure(id.error());
  return is_built_in(name) ? open_installed(store, install, name) : open_by_id(store, install, ref);
}

std::uint64_t collect_garbage(const Home& home) {
  const ImageStore store(home);
  store.forget_failed_builds();
  return store.collect_garbage();
}

}  // namespace mayfly::rootfs
