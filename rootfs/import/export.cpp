#include "rootfs/import/export.h"

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/store/blob_folder.h"
#include "rootfs/import/layer.h"

namespace mayfly::rootfs {
namespace {

// Docker runs no image with more than 125. If an image has more, its lowest layers are merged.
constexpr std::size_t max_exported_layers = 120;

std::string media_type(std::string_view kind) { return fmt::format("application/vnd.oci.image.{}", kind); }

Json describe_config(const ImageConfig& config) {
  Json fields = Json::object();
  const auto add = [&](const char* key, const auto& value) {
    if (!value.empty()) fields[key] = value;
  };
  add("Env", config.env);
  add("Entrypoint", config.entrypoint);
  add("Cmd", config.cmd);
  add("WorkingDir", config.working_dir);
  add("User", config.user);
  add("Shell", config.shell);
  add("Labels", config.labels);
  return fields;
}

// As `docker save` has them: the tag alone, and the whole name if that is one that registries take.
Json describe_name(const std::string& name) {
  const std::string plain = name.substr(0, name.find('@'));
  const std::size_t colon = plain.find(':', plain.rfind('/') + 1);
  const std::string repository = plain.substr(0, colon);
  const std::string tag = colon == std::string::npos ? "latest" : plain.substr(colon + 1);
  Json annotations{{"org.opencontainers.image.ref.name", tag}};
  if (repository == to_lower(repository))
    annotations["io.containerd.image.name"] = full_reference(repository) + ":" + tag;
  return annotations;
}

class Layout {
 public:
  explicit Layout(std::string folder) : folder_(std::move(folder)) {}

  Result<Names> write(const DiskStore& store, const Image& image) {
    TRY(make_directories(folder_ + "/blobs/sha256"));
    Names below = store.lineage(image.disk.id);
    below.pop_back();
    if (below.size() >= max_exported_layers)
      below.erase(below.begin(), below.end() - (max_exported_layers - 1));
    Disk lower;
    for (const auto& id : below) {
      // Its record may be damaged, or gone with an image that was removed. The next layer then has its files.
      auto upper = store.open(id);
      if (!upper) continue;
      TRY(add_layer(lower, *upper));
      lower = std::move(*upper);
    }
    TRY(add_layer(lower, image.disk));
    Json diff_ids = Json::array();
    for (const Json& layer : layers_) diff_ids.push_back(layer.at("digest"));
    const Json config =
        TRY(add_document("config.v1+json", {{"architecture", "amd64"},
                                            {"os", "linux"},
                                            {"config", describe_config(image.config)},
                                            {"rootfs", {{"type", "layers"}, {"diff_ids", diff_ids}}}}));
    Json manifest = TRY(add_document("manifest.v1+json", {{"schemaVersion", 2},
                                                          {"mediaType", media_type("manifest.v1+json")},
                                                          {"config", config},
                                                          {"layers", layers_}}));
    manifest["annotations"] = describe_name(image.name);
    TRY(write_file(folder_ + "/index.json",
                   dump_json({{"schemaVersion", 2}, {"manifests", Json::array({manifest})}})));
    TRY(write_file(folder_ + "/oci-layout", dump_json({{"imageLayoutVersion", "1.0.0"}})));
    return Names(files_.begin(), files_.end());
  }

 private:
  Result<> add_layer(const Disk& lower, const Disk& upper) {
    layers_.push_back(TRY(add_blob("layer.v1.tar", [&](int file) -> Result<> {
      TarWriter tar;
      TRY(tar.open(file));
      TRY(write_layer_diff(lower, upper, tar));
      return tar.close();
    })));
    return {};
  }

  Result<Json> add_document(std::string_view kind, const Json& document) {
    return add_blob(kind, [&](int file) { return write_all(file, dump_json(document)); });
  }

  // Returns its descriptor.
  Result<Json> add_blob(std::string_view kind, const std::function<Result<>(int file)>& fill) {
    const std::string unnamed = folder_ + "/blob";
    const Fd file = TRY(open_file(unnamed, O_RDWR | O_CREAT | O_EXCL));
    TRY(fill(file.get()));
    const std::string digest = TRY(hash_content(file.get()));
    const std::string& path = *files_.insert("blobs/sha256/" + digest).first;
    TRY(check(::rename(unnamed.c_str(), (folder_ + "/" + path).c_str()), "cannot create {}", path));
    const std::uint64_t size = TRY(size_of(file.get()));
    const Json descriptor{{"mediaType", media_type(kind)}, {"digest", "sha256:" + digest}, {"size", size}};
    return Result<Json>(tl::in_place, descriptor);
  }

  std::string folder_;
  Json layers_ = Json::array();
  std::set<std::string> files_{"index.json", "oci-layout"};
};

Result<> write_archive(const DiskStore& store, const Image& image, int output) {
  const Draft draft = TRY(store.make_draft());
  const Names files = TRY(write_layout(store, image, draft.path()));
  TarWriter tar;
  TRY(tar.open(output));
  for (const char* folder : {"blobs/", "blobs/sha256/"}) TRY(tar.add({.path = folder, .type = S_IFDIR}));
  for (const auto& path : files) {
    const Fd file = TRY(open_at(draft.folder(), path, O_RDONLY));
    const std::uint64_t size = TRY(size_of(file.get()));
    TRY(tar.add({.path = path, .type = S_IFREG, .attributes = {.mode = 0644}, .size = size},
                read_pipe(file.get())));
  }
  return tar.close();
}

}  // namespace

Result<Names> write_layout(const DiskStore& store, const Image& image, const std::string& folder) {
  return Layout(folder).write(store, image);
}

Result<> export_image(const DiskStore& store, const Image& image, const std::string& output) {
  if (output == "-") {
    if (::isatty(STDOUT_FILENO) == 1)
      return with_hint(fail("standard output is a terminal"), "name a file with -o");
    return write_archive(store, image, STDOUT_FILENO);
  }
  // A device or a pipe must not be replaced by a file.
  if (struct stat status{}; ::stat(output.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return write_archive(store, image, TRY(open_file(output, O_WRONLY)).get());
  // What has the name stays until the whole archive can take its place.
  const std::string path = real_path(output).value_or(output), draft = path + "." + random_hex(4);
  const Fd file = TRY(
      own(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), "cannot create {}", output));
  Result<> written = write_archive(store, image, file.get());
  if (written && (::fdatasync(file.get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0))
    written = fail_errno("cannot create {}", output);
  if (!written) ::unlink(draft.c_str());
  return written;
}

}  // namespace mayfly::rootfs
