#include "rootfs/import/commit.h"

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "rootfs/erofs_reader.h"
#include "rootfs/root_records.h"

namespace mayfly::rootfs {
namespace {

using BaseFile = std::optional<ErofsReader::File>;

constexpr std::size_t max_path_bytes = max_depth * (max_name_bytes + 1);

// One record of the guest's stream with the fields that follow it, whose sizes have been checked.
struct Change {
  RootRecord record;
  std::string name;
  std::string text;
  Attributes attributes;
};

// A name with a slash or ".." would put an entry outside the folder that the stream is in.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == std::string::npos;
}

Result<> fill_from(const Stream& stream, std::span<char> buffer) {
  if (TRY(read_fully(stream, buffer)) < buffer.size()) return fail("the guest's stream ended early");
  return {};
}

Result<std::string> read_text(const Stream& stream, std::size_t size, std::size_t limit) {
  // The guest chooses the size, so it is bounded before anything is allocated.
  if (size > limit) return fail("the guest sent a field of {} bytes, where {} is the most", size, limit);
  std::string text(size, '\0');
  TRY(fill_from(stream, text));
  return text;
}

Result<Change> read_change(const Stream& stream) {
  RootRecord record;
  TRY(fill_from(stream, writable_bytes_of(record)));
  Change change{.record = record};
  change.name = TRY(read_text(stream, record.name_size, max_name_bytes));
  change.text = TRY(read_text(stream, record.text_size, max_path_bytes));
  const std::string xattrs = TRY(read_text(stream, record.xattrs_size, max_xattr_bytes));
  auto decoded = TRY(erofs::decode_xattrs(xattrs));
  change.attributes = {.mode = record.mode,
                       .uid = record.uid,
                       .gid = record.gid,
                       .mtime = {record.mtime, record.mtime_nsec},
                       .xattrs = std::move(decoded)};
  const bool has_data =
      (record.kind == RootKind::file || record.kind == RootKind::alias) && S_ISREG(record.mode);
  // Nothing would consume such data, and it would be read as the next record.
  if (record.data_size > 0 && !has_data) return fail("the guest sent data for what is not a file");
  return change;
}

class Merge {
 public:
  Merge(const Disk& base_disk, const Stream& stream, ErofsWriter& writer, std::uint64_t max_bytes)
      : base_(base_disk), stream_(stream), writer_(writer), budget_(max_bytes, "--disk") {}

  Result<> run() {
    const std::string magic = TRY(read_text(stream_, root_stream_magic.size(), root_stream_magic.size()));
    if (magic != root_stream_magic) return fail("the guest sent no root stream");
    const Change root = TRY(read_change(stream_));
    if (root.record.kind != RootKind::folder) return fail("the guest's stream does not start at the root");
    writer_.tree().count_anew();
    TRY(writer_.add_directory("", root.attributes));
    auto base_root = TRY(base_.root());
    folders_.push_back({"", std::move(base_root)});
    for (std::size_t count = 0; !folders_.empty(); ++count) {
      // Stops an endless stream. A folder takes two records, its own and its end.
      if (count > 2 * max_entries) return fail("there are more than {} files", max_entries);
      const Change change = TRY(read_change(stream_));
      if (change.record.kind == RootKind::end) {
        folders_.pop_back();
        continue;
      }
      const std::string path = folders_.back().path + "/" + change.name;
      if (auto applied = apply(change, path); !applied)
        return in_context(path.substr(0, 200), applied.error());
    }
    writer_.tree().remove_lower_children("");
    return {};
  }

 private:
  struct Folder {
    std::string path;
    BaseFile base;  // where its unchanged entries come from
  };

  Result<> apply(const Change& change, const std::string& path) {
    if (!is_plain_name(change.name)) return fail("the guest sent a bad name");
    if (folders_.size() > max_depth) return fail("folders nest deeper than {} levels", max_depth);
    BaseFile old = TRY(find_in_base(change.name));
    switch (change.record.kind) {
      case RootKind::folder:
        if (!change.text.empty()) old = TRY(find_in_base(change.text));
        folders_.push_back({path, std::move(old)});
        return writer_.add_directory(path, change.attributes);
      case RootKind::base_folder: folders_.push_back({path, old}); return keep(old, path);
      case RootKind::base_file: return keep(old, path);
      case RootKind::file: return add(change, path);
      case RootKind::alias:
        if (old && old->links > 1 && static_cast<std::uint32_t>(old->nid) == change.record.number) {
          return add(change, path);
        }
        TRY(discard(change.record.data_size));
        return keep(old, path);
      case RootKind::hard_link: return writer_.add_hard_link(path, change.text);
      default: return fail("the guest sent an unknown kind of record");
    }
  }

  // An overlay's redirect is a name in the same folder, or a path from the root.
  Result<BaseFile> find_in_base(std::string_view path) {
    BaseFile file = (path.starts_with('/') ? folders_.front() : folders_.back()).base;
    const auto names = split(path, '/');
    if (names.size() > max_depth + 1) return fail("folders nest deeper than {} levels", max_depth);
    for (const std::string_view name : names) {
      if (file && !name.empty()) file = TRY(base_.find(*file, name));
    }
    return file;
  }

  // A base file's data stays where it is however often it is named, so the stream cannot multiply it.
  Result<> keep(const BaseFile& old, const std::string& path) {
    if (!old) return {};
    if (old->type == S_IFDIR) return writer_.add_directory(path, old->attributes);
    return writer_.tree().link(path, writer_.base_file(old->nid));
  }

  Result<> add(const Change& change, const std::string& path) {
    const RootRecord& record = change.record;
    TRY(budget_.spend(sizeof(erofs::Inode) + record.text_size + record.xattrs_size));
    TRY(budget_.spend(record.data_size));
    if (S_ISLNK(record.mode)) return writer_.add_symlink(path, change.attributes, change.text);
    if (S_ISREG(record.mode))
      return writer_.add_file(path, change.attributes, record.data_size,
                              std::bind_front(fill_from, std::cref(stream_)));
    return writer_.add_special(path, change.attributes, record.mode & S_IFMT, record.device);
  }

  Result<> discard(std::uint64_t size) {
    TRY(budget_.spend(size));
    for (; size > 0; size -= std::min(size, stream_chunk)) {
      TRY(read_text(stream_, std::min(size, stream_chunk), stream_chunk));
    }
    return {};
  }

  ErofsReader base_;
  const Stream& stream_;
  ErofsWriter& writer_;
  Budget budget_;
  std::vector<Folder> folders_;
};

}  // namespace

Result<> merge_root_stream(const Disk& base, const Stream& changes, ErofsWriter& writer,
                           std::uint64_t max_bytes) {
  return Merge(base, changes, writer, max_bytes).run();
}

Result<Disk> commit_layer(const DiskStore& store, const Draft& draft, const Disk& base, Stream changes,
                          const ImageOptions& options) {
  const Filler fill = [&](ErofsWriter& writer) -> Result<std::string> {
    Progress progress("saving the changes", 0, options.quiet);
    TRY(merge_root_stream(base, progress.track(std::move(changes)), writer, options.max_bytes));
    return "";
  };
  return TRY(add_layer(store, draft, base, fill, options.confines)).disk;
}

Result<> commit_image(const ImageStore& store, const Image& base, Stream changes,
                      const ImageOptions& options) {
  const Draft draft = TRY(store.disks().make_draft());
  const auto disk = store.disks().adopt(draft, base.disk).and_then([&](const Disk& stored) {
    return commit_layer(store.disks(), draft, stored, std::move(changes), options);
  });
  if (!disk) return in_context(fmt::format("cannot save the image '{}'", options.name), disk.error());
  return store.publish(ImageRecord::of(base.config, *disk), {options.name});
}

}  // namespace mayfly::rootfs
