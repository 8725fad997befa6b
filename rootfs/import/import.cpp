#include "rootfs/import/import.h"

#include <unistd.h>

#include "base/files.h"
#include "base/sha256.h"
#include "rootfs/import/decompress.h"
#include "rootfs/import/layer.h"
#include "rootfs/import/naming.h"
#include "rootfs/import/progress.h"
#include "rootfs/sparse_output.h"

namespace mayfly::rootfs {
namespace {

// Fails once the bytes that pass exceed the budget, which stops a decompression bomb.
Stream bounded(Stream stream, Budget& budget) {
  return observe(std::move(stream), [&budget](std::string_view bytes) { return budget.spend(bytes.size()); });
}

// A copy of a Stream has a position of its own. This refers to the original, so two readers can take turns.
Stream shared(const Stream& stream) {
  return [&stream](std::span<char> buffer) { return stream(buffer); };
}

Result<struct stat> status_of(const Fd& file) {
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "cannot examine it"));
  return status;
}

// Turns layers into a disk. The size limit applies to the tars and separately to the files in them, because a
// small tar can hold a huge sparse file.
class Unpacker {
 public:
  explicit Unpacker(const ImageOptions& options)
      : tar_bytes_(options.max_bytes), file_bytes_(options.max_bytes), quiet_(options.quiet) {}

  Result<> unpack_root(const Blob& blob, ErofsWriter& writer) {
    Progress progress("converting", blob.size, quiet_);
    TarReader tar(bounded(progress.track(blob.read()), tar_bytes_));
    TRY(apply_layer(tar, writer, file_bytes_));
    if (writer.tree().root().children.empty()) return fail("it holds no files");
    if (!tar.is_closed()) return fail("the tar is cut short");
    return {};
  }

  Result<> unpack_layers(const Bundle& bundle, const std::vector<Layer>& layers, ErofsWriter& writer) {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const std::string label = fmt::format("layer {} of {}", i + 1, layers.size());
      const auto unpacked = bundle.open(layers[i].path).and_then([&](const Blob& blob) {
        Progress progress(label, blob.size, quiet_);
        return unpack_layer(progress.track(blob.read()), layers[i], writer);
      });
      if (!unpacked) return in_context(label, unpacked.error());
    }
    return {};
  }

 private:
  Result<> unpack_layer(Stream stored, const Layer& layer, ErofsWriter& writer) {
    if (layer.digest.empty() || layer.digest == layer.diff_id) return unpack_tar(stored, layer, writer);
    Sha256 hash;
    stored = hashed(std::move(stored), hash);
    auto unpacked = unpack_tar(stored, layer, writer);
    // A wrong digest explains any other fault, so it is reported first.
    TRY(drain(stored));
    TRY(check_digest("it", layer.digest, hash.finish()));
    return unpacked;
  }

  Result<> unpack_tar(const Stream& stored, const Layer& layer, ErofsWriter& writer) {
    Sha256 hash;
    const Stream plain = hashed(bounded(TRY(decompress(shared(stored))).stream, tar_bytes_), hash);
    TarReader tar(shared(plain));
    TRY(apply_layer(tar, writer, file_bytes_));
    TRY(drain(plain));
    return check_digest("its tar", layer.diff_id, hash.finish());
  }

  Budget tar_bytes_;
  Budget file_bytes_;
  bool quiet_;
};

class Import {
 public:
  Import(const ImageStore& store, const Draft& draft, const std::string& source, const ImageOptions& options)
      : store_(store), draft_(draft), source_(source), options_(options), unpacker_(options) {}

  Result<Names> run(Fd input) {
    if (S_ISDIR(TRY(status_of(input)).st_mode)) return import_folder(Bundle::of_folder(std::move(input)));
    const Blob tar = TRY(as_plain_file(std::move(input)));
    const Bundle bundle = TRY(Bundle::of_tar(tar));
    if (holds_images(bundle)) return import_bundle(bundle);
    if (bundle.has("oci-layout") || bundle.has("repositories")) return fail("the archive has no manifest");
    return store_all({Manifest()}, [&](const Manifest&, ErofsWriter& writer) {
      return unpacker_.unpack_root(tar, writer);
    });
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
    return store_all(TRY(read_manifests(bundle)), [&](const Manifest& manifest, ErofsWriter& writer) {
      return unpacker_.unpack_layers(bundle, manifest.layers, writer);
    });
  }

  // Nothing gets a name until every image has been checked.
  Result<Names> store_all(std::vector<Manifest> found,
                          const std::function<Result<>(const Manifest&, ErofsWriter&)>& unpack) {
    const auto manifests = TRY(assign_names(std::move(found), options_.name, name_from_source(source_)));
    const auto folder_of = [&](std::size_t i) { return fmt::format("{}/{}", draft_.path(), i); };
    std::vector<std::string> ids;
    for (const Manifest& manifest : manifests) {
      const std::string folder = folder_of(ids.size());
      const Filler fill = [&](ErofsWriter& writer) { return unpack(manifest, writer); };
      TRY(make_directories(folder));
      ids.push_back(TRY(write_image(folder, manifest.config, fill, options_.quiet)));
    }
    Names names;
    for (std::size_t i = 0; i < manifests.size(); ++i) {
      TRY(store_.publish(folder_of(i), ids[i], manifests[i].names));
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
  const Draft draft = TRY(store.make_draft());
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
  Blob root{TRY(open_file(tar, O_RDONLY))};
  root.size = TRY(status_of(root.file)).st_size;
  Unpacker unpacker({.quiet = true});
  TRY(write_image(
      folder, config, [&](ErofsWriter& writer) { return unpacker.unpack_root(root, writer); }, true));
  return {};
}

}  // namespace mayfly::rootfs
