#include "rootfs/import/import.h"

#include <unistd.h>

#include <set>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "rootfs/import/decompress.h"
#include "rootfs/import/layer.h"
#include "rootfs/import/unpacker.h"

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
  if (is_built_in(*name)) {
    return with_hint(
        fail("the image calls itself '{}'", *name),
        fmt::format("give it another name with --name, or pass --name {} to replace the built-in image",
                    *name));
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

// A name for an image that has none but its file's: "./base.tar.gz" gives "base". Empty for "-".
std::string name_from_source(const std::string& source) {
  if (source == "-" || source.starts_with("/dev/fd/") || source == "/dev/stdin") return "";
  std::string name = file_name(source);
  for (const std::string_view suffix : {".gz", ".zst", ".xz", ".bz2", ".tar", ".tgz", ".txz", ".oci"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return name;
}

// The manifests to import, each with one or more canonical names. `chosen` is the user's --name, if any.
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

Result<struct stat> status_of(const Fd& file) {
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "cannot examine it"));
  return status;
}

class Import {
 public:
  Import(const ImageStore& store, const Draft& draft, const std::string& source, const ImageOptions& options)
      : store_(store),
        draft_(draft),
        source_(source),
        options_(options),
        unpacker_(store.disks(), draft, options) {}

  Result<Names> run(Fd input) {
    if (S_ISDIR(TRY(status_of(input)).st_mode)) return import_folder(Bundle::of_folder(std::move(input)));
    const Blob tar = TRY(as_plain_file(std::move(input)));
    const Bundle bundle = TRY(Bundle::of_tar(tar));
    if (holds_images(bundle)) return import_bundle(bundle);
    if (bundle.has("oci-layout") || bundle.has("repositories")) return fail("the archive has no manifest");
    return store_all({Manifest()}, [&](const Manifest&) { return unpacker_.unpack_root(tar); });
  }

 private:
  // An archive's manifest may come last, so a pipe or a compressed file is first copied to a plain one.
  Result<Blob> as_plain_file(Fd input) {
    const struct stat status = TRY(status_of(input));
    if (!S_ISREG(status.st_mode)) return spool(read_pipe(input.get()), 0);
    Blob file{std::move(input), 0, static_cast<std::uint64_t>(status.st_size)};
    if (TRY(decompress(file.read())).was_compressed) return spool(file.read(), file.size);
    return file;
  }

  Result<Blob> spool(Stream input, std::uint64_t input_size) {
    Progress progress("reading", input_size, options_.quiet);
    Budget budget(options_.max_bytes);
    const Stream plain = bounded(TRY(decompress(progress.track(std::move(input)))).stream, budget);
    Blob copy{TRY(open_at(draft_.folder(), "input.tar", O_RDWR | O_CREAT | O_EXCL))};
    SparseOutput output(copy.file.get());
    TRY(drain(observe(shared(plain), [&](std::string_view bytes) {
      return output.write_at(std::exchange(copy.size, copy.size + bytes.size()), bytes);
    })));
    TRY(output.finish(copy.size));
    return copy;
  }

  Result<Names> import_folder(const Bundle& bundle) {
    if (holds_images(bundle)) return import_bundle(bundle);
    return with_hint(fail("the folder is not an OCI layout"),
                     "for a root folder, try: tar -C FOLDER -c . | mayfly image import --name NAME -");
  }

  Result<Names> import_bundle(const Bundle& bundle) {
    return store_all(TRY(read_manifests(bundle)), [&](const Manifest& manifest) {
      return unpacker_.unpack_layers(bundle, manifest.layers);
    });
  }

  // Nothing gets a name until every image has been checked.
  Result<Names> store_all(std::vector<Manifest> found,
                          const std::function<Result<Disk>(const Manifest&)>& unpack) {
    const auto manifests = TRY(assign_names(std::move(found), options_.name, name_from_source(source_)));
    std::vector<ImageRecord> records;
    for (const Manifest& manifest : manifests) {
      // A user repairs an image by importing it again, so its stored layer files are checked first.
      const auto [stored, count] = unpacker_.find_stored(manifest.layers);
      if (count == manifest.layers.size() &&
          exists(store_.folder_of(ImageRecord::of(manifest.config, stored).id)))
        store_.disks().drop_damaged_layer_files(stored);
      records.push_back(ImageRecord::of(manifest.config, TRY(unpack(manifest))));
    }
    Names names;
    for (std::size_t i = 0; i < manifests.size(); ++i) {
      TRY(store_.publish(records[i], manifests[i].names, options_.is_cached));
      names.insert(names.end(), manifests[i].names.begin(), manifests[i].names.end());
    }
    return names;
  }

  const ImageStore& store_;
  const Draft& draft_;
  const std::string& source_;
  const ImageOptions& options_;
  Unpacker unpacker_;
};

}  // namespace

Result<Names> import_image(const ImageStore& store, const std::string& source, const ImageOptions& options) {
  const bool from_stdin = source == "-";
  if (from_stdin && ::isatty(STDIN_FILENO) == 1) {
    return with_hint(fail("standard input is a terminal"), "try: docker save IMAGE | mayfly image import -");
  }
  Fd input = TRY(from_stdin ? duplicate(STDIN_FILENO) : open_file(source, O_RDONLY));
  const Draft draft = TRY(store.disks().make_draft());
  auto names = Import(store, draft, source, options).run(std::move(input));
  if (names) return names;
  return in_context("cannot import " + (from_stdin ? "standard input" : source), names.error());
}

Result<Names> import_layout(const ImageStore& store, const Draft& draft, Fd layout,
                            const ImageOptions& options) {
  return Import(store, draft, options.name, options).run(std::move(layout));
}

Result<> make_default_image(const std::string& tar, const std::string& folder) {
  const ImageConfig config{
      .env = {"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"},
      .cmd = {"bash"}};
  const Fd input = TRY(open_file(tar, O_RDONLY));
  const Fd disk = TRY(open_file(folder + "/" + disk_file, O_RDWR | O_CREAT | O_EXCL, 0444));
  ErofsWriter writer(disk.get());
  TarReader reader(read_pipe(input.get()));
  Budget budget(ImageOptions().max_bytes);
  TRY(apply_layer(reader, writer, budget));
  Sha256 hash;
  hash.update(encode_config(config) + "\n");
  TRY(drain(hashed(read_range(disk.get(), 0, TRY(writer.finish())), hash)));
  return replace_file(folder + "/" + record_file, ImageRecord{hash.finish(), config}.encode(), 0444);
}

}  // namespace mayfly::rootfs
