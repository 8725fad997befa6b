#include "rootfs/import/unpacker.h"

#include "lib/base/wire.h"
#include "lib/confine/child.h"
#include "rootfs/import/decompress.h"
#include "rootfs/import/layer.h"

namespace mayfly::rootfs {
namespace {

// What comes back from the process that read a tar.
struct Note {
  std::string diff_id;
  std::uint64_t tar_bytes = 0;
  std::uint64_t file_bytes = 0;
  void fields(auto& visit) { visit(diff_id, tar_bytes, file_bytes); }
};

std::string step_for(const std::string& diff_id) { return "layer " + diff_id; }

}  // namespace

Result<Disk> Unpacker::add(const Disk& base, const Reader& read) {
  const Filler fill = [&](ErofsWriter& writer) -> Result<std::string> {
    const std::string diff_id = TRY(read(writer));
    return wire::encode(Note{diff_id, tar_bytes_.spent(), file_bytes_.spent()});
  };
  NewLayer layer = TRY(add_layer(store_, draft_, base, fill, options_.confines));
  const auto note = TRY(wire::decode<Note>(layer.note));
  TRY(tar_bytes_.spend(note.tar_bytes - tar_bytes_.spent()));
  TRY(file_bytes_.spend(note.file_bytes - file_bytes_.spent()));
  if (!note.diff_id.empty()) TRY(store_.remember(base, step_for(note.diff_id), layer.disk));
  return std::move(layer.disk);
}

std::pair<Disk, std::size_t> Unpacker::find_stored(const std::vector<Layer>& layers) const {
  Disk disk;
  std::size_t count = 0;
  for (; count < layers.size(); ++count) {
    auto next = store_.find(draft_, disk, step_for(layers[count].diff_id));
    if (!next) break;
    disk = std::move(*next);
  }
  return {std::move(disk), count};
}

Result<Disk> Unpacker::unpack_layers(const Bundle& bundle, const std::vector<Layer>& layers) {
  if (layers.empty()) return add({}, [](ErofsWriter&) { return ""; });
  auto [disk, count] = find_stored(layers);
  for (std::size_t i = count; i < layers.size(); ++i) {
    const std::string label = fmt::format("layer {} of {}", i + 1, layers.size());
    const auto blob = bundle.open(layers[i].path);
    if (!blob) return in_context(label, blob.error());
    auto next = add(disk, [&](ErofsWriter& writer) {
      Progress progress(label, blob->size, options_.quiet);
      return read_layer(progress.track(blob->read()), layers[i], writer);
    });
    if (!next) return in_context(label, next.error());
    disk = std::move(*next);
  }
  return std::move(disk);
}

Result<Disk> Unpacker::unpack_root(const Blob& blob, bool may_be_compressed) {
  return add({}, [&](ErofsWriter& writer) -> Result<std::string> {
    Progress progress("converting", blob.size, options_.quiet);
    const Stream stored = progress.track(blob.read());
    return read_tar(may_be_compressed ? TRY(decompress(stored)).stream : stored, writer, true);
  });
}

Result<std::optional<Disk>> Unpacker::unpack_if_tar(const Blob& blob) {
  const auto read_a_header = [&]() -> Result<> {
    if (TRY(TarReader(TRY(decompress(blob.read())).stream).next())) return {};
    return fail("it is empty");
  };
  if (!confine::run_confined("the reader of the tar", GiB, read_a_header)) return std::nullopt;
  return TRY(unpack_root(blob, true));
}

Result<std::string> Unpacker::read_layer(Stream stored, const Layer& layer, ErofsWriter& writer) {
  const bool has_own_digest = !layer.digest.empty() && layer.digest != layer.diff_id;
  Sha256 hash;
  if (has_own_digest) stored = hashed(std::move(stored), hash);
  const auto diff_id = decompress(shared(stored)).and_then([&](Decompressed tar) {
    return read_tar(std::move(tar.stream), writer, false);
  });
  // A wrong digest explains any other fault, so it is reported first.
  if (has_own_digest) TRY(drain(stored));
  if (has_own_digest) TRY(check_digest("it", layer.digest, hash.finish()));
  TRY(check_digest("its tar", layer.diff_id, TRY(diff_id)));
  return layer.diff_id;
}

Result<std::string> Unpacker::read_tar(Stream unchecked, ErofsWriter& writer, bool is_root) {
  Sha256 hash;
  const Stream plain = hashed(bounded(std::move(unchecked), tar_bytes_), hash);
  TarReader tar(shared(plain));
  TRY(apply_layer(tar, writer, file_bytes_));
  // No digest vouches for a root tar.
  if (is_root && writer.tree().root().children.empty()) return fail("it holds no files");
  if (is_root && !tar.is_closed()) return fail("the tar is cut short");
  TRY(drain(plain));
  return hash.finish();
}

}  // namespace mayfly::rootfs
