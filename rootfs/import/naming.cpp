#include "rootfs/import/naming.h"

#include <algorithm>
#include <set>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "rootfs/image_store.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t max_names = 256;
constexpr auto name_hint = "give it a name with --name";

Result<std::string> full_name(const std::string& given, const std::string& fallback) {
  const bool lacks_name = given.empty() || given.starts_with(':');
  if (lacks_name && fallback.empty()) return with_hint(fail("the image has no name"), name_hint);
  auto name = canonical_name(lacks_name ? fallback + given : given);
  if (!name) return with_hint(Failure(name.error()), name_hint);
  // An archive that named itself "default" would replace the image that every later run starts from.
  if (*name == default_image_name) {
    return with_hint(fail("the image calls itself '{}'", *name),
                     "give it another name with --name, or pass --name default to make it the default");
  }
  return name;
}

bool answers_to(const std::string& given, const std::string& chosen) {
  if (!given.starts_with(':')) return canonical_name(given) == chosen;
  const bool has_tag = chosen.find(':', chosen.rfind('/') + 1) != std::string::npos;
  return given.substr(1) == chosen || (has_tag ? chosen.ends_with(given) : given == ":latest");
}

Result<Manifest> choose(std::vector<Manifest> manifests, const std::string& chosen) {
  if (manifests.size() == 1) return std::move(manifests.front());
  std::vector<std::string> known;
  for (Manifest& manifest : manifests) {
    for (const auto& name : manifest.names) {
      if (answers_to(name, chosen)) return std::move(manifest);
      known.push_back(name);
    }
  }
  return with_hint(fail("it holds {} images, and none is named '{}'", manifests.size(), chosen),
                   "leave out --name to import them all, or give one of: " + join(known, " ").substr(0, 500));
}

}  // namespace

std::string name_from_source(const std::string& source) {
  if (source == "-" || source.starts_with("/dev/fd/") || source == "/dev/stdin") return "";
  std::string name = file_name(source);
  for (const std::string_view suffix : {".gz", ".zst", ".xz", ".bz2", ".tar", ".tgz", ".txz", ".oci"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return name;
}

Result<std::vector<Manifest>> assign_names(std::vector<Manifest> manifests, const std::string& chosen,
                                           const std::string& fallback) {
  if (!chosen.empty()) {
    Manifest manifest = TRY(choose(std::move(manifests), chosen));
    manifest.names = {chosen};
    return std::vector{std::move(manifest)};
  }
  std::set<std::string> taken;
  for (Manifest& manifest : manifests) {
    if (manifest.names.empty()) manifest.names.emplace_back();
    for (std::string& name : manifest.names) {
      name = TRY(full_name(name, fallback));
      if (!taken.insert(name).second) {
        return with_hint(fail("the name '{}' is there twice", name), "save the images one to a file");
      }
      if (taken.size() > max_names) return fail("it has more than {} names", max_names);
    }
  }
  return manifests;
}

}  // namespace mayfly::rootfs
