#include "rootfs/import/layer_diff.h"

#include "rootfs/erofs_reader.h"

namespace mayfly::rootfs {
namespace {

using File = ErofsReader::File;

constexpr std::string_view whiteout_prefix = ".wh.";

bool is_same(const Attributes& one, const Attributes& other) {
  const auto parts = [](const Attributes& all) {
    return std::tie(all.mode, all.uid, all.gid, all.mtime.tv_sec, all.mtime.tv_nsec, all.xattrs);
  };
  return parts(one) == parts(other);
}

class Diff {
 public:
  Diff(const Disk& lower, const Disk& upper, TarWriter& tar)
      : lower_(lower), upper_(upper), has_lower_(!lower.id.empty()), tar_(tar) {}

  // A runtime that keeps layers apart cannot link to a lower one's file. So a file that gets a new name is
  // written again with all its names, and the first walk only finds out which those are.
  Result<> run() {
    const auto old_root = has_lower_ ? std::optional(TRY(lower_.root())) : std::nullopt;
    TRY(walk(old_root, TRY(upper_.root()), "./"));
    is_writing_ = true;
    return walk(old_root, TRY(upper_.root()), "./");
  }

 private:
  Result<> walk(const std::optional<File>& old, const File& folder, const std::string& path) {
    unwritten_.push_back({.path = path, .type = S_IFDIR, .attributes = folder.attributes});
    if (!old || old->type != S_IFDIR || !is_same(old->attributes, folder.attributes)) TRY(write_folders());
    const std::string start = path == "./" ? "" : path;
    const auto before = old ? TRY(lower_.list(*old)) : ErofsReader::Listing();
    const auto now = TRY(upper_.list(folder));
    for (const auto& [name, nid] : before) {
      if (!now.contains(name))
        TRY(write({.path = fmt::format("{}{}{}", start, whiteout_prefix, name), .type = S_IFREG}));
    }
    for (const auto& [name, nid] : now) {
      if (name.starts_with(whiteout_prefix)) return fail("no layer can hold a file named /{}{}", start, name);
      const File file = TRY(upper_.open(nid));
      const auto was = before.find(name);
      if (file.type == S_IFDIR) {
        TRY(walk(was == before.end() ? std::nullopt : std::optional(TRY(lower_.open(was->second))), file,
                 start + name + "/"));
      } else if (was == before.end() || was->second != nid || written_.contains(nid)) {
        TRY(write_file(file, start + name));
      }
    }
    if (!unwritten_.empty()) unwritten_.pop_back();
    return {};
  }

  Result<> write_file(const File& file, const std::string& path) {
    TarEntry entry{.path = path,
                   .type = file.type,
                   .attributes = file.attributes,
                   .size = file.size,
                   .device = file.device};
    if (file.links > 1) {
      std::string& first = written_[file.nid];
      if (!first.empty()) return write({.path = path, .target = first, .attributes = file.attributes});
      if (is_writing_) first = path;
    }
    if (file.type == S_IFLNK) entry.target = TRY(upper_.read_all(file));
    return write(entry, upper_.read(file));
  }

  Result<> write(const TarEntry& entry, const Stream& data = {}) {
    TRY(write_folders());
    return is_writing_ ? tar_.add(entry, data) : Result<>();
  }

  Result<> write_folders() {
    for (const TarEntry& folder : std::exchange(unwritten_, {})) {
      if (is_writing_) TRY(tar_.add(folder));
    }
    return {};
  }

  const ErofsReader lower_;
  const ErofsReader upper_;
  const bool has_lower_;
  TarWriter& tar_;
  bool is_writing_ = false;
  std::vector<TarEntry> unwritten_;  // folders above, which are needed only if something in them is
  std::map<std::uint64_t, std::string> written_;  // files with several names, each with its first in the tar
};

}  // namespace

Result<> write_layer_diff(const Disk& lower, const Disk& upper, TarWriter& tar) {
  return Diff(lower, upper, tar).run();
}

}  // namespace mayfly::rootfs
