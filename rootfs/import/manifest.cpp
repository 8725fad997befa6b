#include "rootfs/import/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/store/blob_folder.h"
#include "rootfs/image_store.h"

namespace mayfly::rootfs {
namespace {

constexpr std::uint64_t max_document_bytes = 4 * MiB;  // what registries accept for a manifest
// Against indexes that refer to one another so often or so deeply that reading them would never end.
constexpr std::uint64_t max_all_documents_bytes = 64 * MiB;
constexpr std::size_t max_documents = 1024;
constexpr int max_index_depth = 8;
constexpr std::string_view our_platform = "linux/amd64";

// A digest becomes part of a path, so anything but hex could name some other file.
Result<std::string> parse_digest(std::string_view digest) {
  if (digest.starts_with("sha256:") && is_sha256(digest.substr(7))) return std::string(digest.substr(7));
  return fail("'{}' is not a SHA-256 digest", digest.substr(0, 140));
}

// A file's digest, if it is named after it.
std::string digest_in_name(const std::string& path) {
  std::string name = file_name(path);
  if (name.starts_with("sha256:")) name.erase(0, 7);
  if (name.ends_with(".json")) name.resize(name.size() - 5);
  return is_sha256(name) ? name : "";
}

// A missing object reads as an empty one.
JsonObject member(JsonObject& parent, const std::string& key) {
  static const Json empty = Json::object();
  const Json* found = parent.find(key);
  return JsonObject(found == nullptr ? empty : *found, parent.name_of(key));
}

// Empty if the object names none.
std::string platform_of(JsonObject& object) {
  const std::string os = object.text("os").value_or("");
  const std::string architecture = object.text("architecture").value_or("");
  return os.empty() || architecture.empty() ? "" : (os + "/" + architecture).substr(0, 40);
}

struct Descriptor {
  std::string path() const { return "blobs/sha256/" + digest; }

  std::string digest, media_type, platform, name;
  bool needs_newer_cpu = false;
};

Result<Descriptor> parse_descriptor(const Json& json) {
  JsonObject object(json, "a descriptor");
  object.require({"digest"});
  JsonObject platform = member(object, "platform");
  JsonObject annotations = member(object, "annotations");
  Descriptor descriptor{.digest = object.text("digest").value_or(""),
                        .media_type = object.text("mediaType").value_or(""),
                        .platform = platform_of(platform),
                        .name = annotations.text("org.opencontainers.image.ref.name").value_or(""),
                        .needs_newer_cpu = platform.text("variant").value_or("v1") > "v1"};
  TRY(object.status());
  descriptor.digest = TRY(parse_digest(descriptor.digest));
  if (!descriptor.name.empty() && descriptor.name.find_first_of(":/") == std::string::npos) {
    descriptor.name.insert(0, ":");
  }
  descriptor.name = annotations.text("io.containerd.image.name").value_or(descriptor.name);
  return descriptor;
}

// Variants that need a newer CPU, such as amd64/v3, are sorted last.
Result<std::vector<Descriptor>> parse_index(const Json& json) {
  JsonObject index(json, "the index");
  std::vector<Descriptor> descriptors;
  for (const Json* item : index.array("manifests")) descriptors.push_back(TRY(parse_descriptor(*item)));
  TRY(index.status());
  std::ranges::stable_sort(descriptors, {}, &Descriptor::needs_newer_cpu);
  return descriptors;
}

Result<ImageConfig> parse_run_config(JsonObject object) {
  ImageConfig config{.env = object.texts("Env"),
                     .entrypoint = object.texts("Entrypoint"),
                     .cmd = object.texts("Cmd"),
                     .working_dir = object.text("WorkingDir").value_or(""),
                     .user = object.text("User").value_or(""),
                     .shell = object.texts("Shell"),
                     .labels = read_labels(object.find("Labels"))};
  TRY(object.status());
  return config;
}

Result<> add_diff_ids(JsonObject rootfs, std::vector<Layer>& layers) {
  const std::vector<std::string> diff_ids = rootfs.texts("diff_ids");
  TRY(rootfs.status());
  if (layers.size() > max_layers) return fail("the image has more than {} layers", max_layers);
  if (diff_ids.size() != layers.size()) {
    return fail("the image has {} layers, but its configuration lists {}", layers.size(), diff_ids.size());
  }
  for (std::size_t i = 0; i < layers.size(); ++i) layers[i].diff_id = TRY(parse_digest(diff_ids[i]));
  return {};
}

class Reader {
 public:
  explicit Reader(const Bundle& bundle) : bundle_(bundle) {}

  Result<Json> read_document(const std::string& path) {
    const Blob blob = TRY(bundle_.open(path));
    if (blob.size > max_document_bytes) {
      return fail("{} is larger than {}", path, format_size(max_document_bytes));
    }
    if (++documents_ > max_documents || !budget_.spend(blob.size)) {
      return fail("there are more than {} manifests, or {} of them", max_documents,
                  format_size(max_all_documents_bytes));
    }
    std::string text(blob.size, '\0');
    TRY(read_fully(blob.read(), text));
    if (const auto digest = digest_in_name(path); !digest.empty())
      TRY(check_digest(path, digest, sha256(text)));
    auto json = parse_json(text);
    if (!json) return in_context(path, json.error());
    return json;
  }

  Result<std::vector<Manifest>> read_all() {
    // Docker 25 and later write both lists, and only the OCI one has every platform.
    if (bundle_.has("index.json")) TRY(read_oci_layout());
    if (manifests_.empty() && bundle_.has("manifest.json")) TRY(read_docker_archive());
    if (!manifests_.empty()) return std::move(manifests_);
    if (other_platforms_.empty()) return fail("it holds no image");
    const std::vector<std::string> others(other_platforms_.begin(), other_platforms_.end());
    return with_hint(
        fail("it has no image for {}, only for {}", our_platform, join(others, ", ").substr(0, 300)),
        "pull or build it with --platform linux/amd64, and save it again");
  }

 private:
  using Found = std::optional<Manifest>;

  bool is_ours(const std::string& platform) {
    if (platform.empty() || platform == our_platform) return true;
    if (platform != "unknown/unknown") other_platforms_.insert(platform);  // that marks an attestation
    return false;
  }

  Result<Found> read_config(const std::string& path, std::vector<Layer> layers) {
    const Json json = TRY(read_document(path));
    JsonObject object(json, "the configuration");
    if (!is_ours(platform_of(object))) return std::nullopt;
    TRY(object.status());
    TRY(add_diff_ids(member(object, "rootfs"), layers));
    auto config = TRY(parse_run_config(member(object, "config")));
    return Manifest{.config = std::move(config), .layers = std::move(layers)};
  }

  Result<Found> read_oci_manifest(const Json& json) {
    JsonObject manifest(json, "the manifest");
    manifest.require({"config"});
    const std::vector<const Json*> items = manifest.array("layers");
    TRY(manifest.status());
    const Descriptor config = TRY(parse_descriptor(*manifest.find("config")));
    std::vector<Layer> layers;
    for (const Json* item : items) {
      const Descriptor layer = TRY(parse_descriptor(*item));
      if (layer.media_type.ends_with("+encrypted")) return fail("the image's layers are encrypted");
      // Signatures and other artifacts have manifests too.
      if (layer.media_type.ends_with("json")) return std::nullopt;
      layers.push_back({.path = layer.path(), .digest = layer.digest});
    }
    return read_config(config.path(), std::move(layers));
  }

  Result<Found> follow(const Descriptor& descriptor, int depth) {
    if (!is_ours(descriptor.platform)) return std::nullopt;
    if (depth > max_index_depth) return fail("indexes nest deeper than {} levels", max_index_depth);
    const Json json = TRY(read_document(descriptor.path()));
    if (!json.contains("manifests")) return read_oci_manifest(json);
    const std::vector<Descriptor> children = TRY(parse_index(json));
    for (const Descriptor& child : children) {
      // An archive keeps the whole index, but only the platforms that had been pulled.
      if (!bundle_.has(child.path())) continue;
      if (Found found = TRY(follow(child, depth + 1))) return found;
    }
    return std::nullopt;
  }

  Result<> read_oci_layout() {
    const std::vector<Descriptor> descriptors = TRY(parse_index(TRY(read_document("index.json"))));
    std::set<std::string> names;
    std::map<std::string, std::size_t> by_digest;
    for (const Descriptor& descriptor : descriptors) {
      if (!descriptor.platform.empty() && names.contains(descriptor.name)) continue;  // another variant
      if (!by_digest.contains(descriptor.digest)) {
        Found found = TRY(follow(descriptor, 1));
        if (!found) continue;
        by_digest[descriptor.digest] = manifests_.size();
        manifests_.push_back(*std::move(found));
      }
      names.insert(descriptor.name);
      if (!descriptor.name.empty()) manifests_[by_digest[descriptor.digest]].names.push_back(descriptor.name);
    }
    return {};
  }

  Result<> read_docker_archive() {
    const Json json = TRY(read_document("manifest.json"));
    for (const Json& item : json) {
      JsonObject image(item, "manifest.json");
      image.require({"Config"});
      std::vector<Layer> layers;
      for (const auto& path : image.texts("Layers")) {
        layers.push_back({.path = path, .digest = digest_in_name(path)});
      }
      const std::string config = image.text("Config").value_or("");
      std::vector<std::string> names = image.texts("RepoTags");
      TRY(image.status());
      if (Found found = TRY(read_config(config, std::move(layers)))) {
        found->names = std::move(names);
        manifests_.push_back(*std::move(found));
      }
    }
    return {};
  }

  const Bundle& bundle_;
  std::size_t documents_ = 0;
  Budget budget_{max_all_documents_bytes};
  std::set<std::string> other_platforms_;
  std::vector<Manifest> manifests_;
};

}  // namespace

bool holds_images(const Bundle& bundle) {
  if (bundle.has("oci-layout") && bundle.has("index.json")) return true;
  if (!bundle.has("manifest.json")) return false;
  if (bundle.has("repositories")) return true;
  // A plain root tar may happen to hold a manifest.json, so look at what is in it.
  const auto json = Reader(bundle).read_document("manifest.json");
  return json && json->is_array() && !json->empty() && json->front().contains("Layers");
}

Result<std::vector<Manifest>> read_manifests(const Bundle& bundle) { return Reader(bundle).read_all(); }

Result<> check_digest(std::string_view what, std::string_view expected, std::string_view actual) {
  if (expected == actual) return {};
  return with_hint(fail("{} should have the digest sha256:{}, but has sha256:{}", what, expected, actual),
                   "the image is damaged or was altered; fetch it again");
}

}  // namespace mayfly::rootfs
