#include "rootfs/dockerfile/sources.h"

#include <unistd.h>

#include <climits>

#include "lib/base/files.h"
#include "lib/base/glob.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "rootfs/erofs_reader.h"

namespace mayfly::rootfs::dockerfile {
namespace {

constexpr int max_symlinks = 40;  // as in Linux

class DiskSource final : public Source {
 public:
  explicit DiskSource(Disk disk) : disk_(std::move(disk)) {}

  Result<std::optional<SourceFile>> find(const std::string& path) override {
    const auto file = TRY(look_up(path));
    if (!file) return std::nullopt;
    const std::string target = file->type == S_IFLNK ? TRY(reader_.read_all(*file)) : "";
    return SourceFile{{path, file->type, target, file->attributes, file->size, file->device},
                      file->links > 1 && file->type != S_IFDIR ? std::to_string(file->nid) : ""};
  }

  Result<Words> list(const std::string& folder) override {
    Words names;
    const auto found = TRY(look_up(folder));
    const auto listing = found ? TRY(reader_.list(*found)) : ErofsReader::Listing();
    for (const auto& [name, nid] : listing) names.push_back(name);
    return names;
  }

  Result<Stream> read(const SourceFile& file) override {
    const auto found = TRY(look_up(file.path));
    if (!found) return fail("there is no file {}", file.path);
    return reader_.read(*found);
  }

  std::string id() const override { return "disk " + disk_.id; }

 private:
  Result<std::optional<ErofsReader::File>> look_up(const std::string& path) {
    if (disk_.id.empty()) return std::nullopt;
    std::optional file = TRY(reader_.root());
    for (const auto name : split(path, '/')) {
      if (file && !name.empty()) file = TRY(reader_.find(*file, name));
    }
    return file;
  }

  const Disk disk_;
  ErofsReader reader_{disk_};
};

}  // namespace

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() ? "" : "/", name);
}

std::unique_ptr<Source> disk_source(Disk disk) { return std::make_unique<DiskSource>(std::move(disk)); }

Result<std::optional<SourceFile>> Source::resolve(std::string_view path) {
  Words left;
  const auto put_first = [&](std::string_view text) {
    const auto names = split(text, '/');
    left.insert(left.end(), names.rbegin(), names.rend());
  };
  put_first(path);
  std::string at;
  for (int symlinks = 0; !left.empty();) {
    const std::string next = clean_path(at + "/" + left.back());
    left.pop_back();
    const auto file = TRY(find(next));
    if (!file) return file;
    if (file->type != S_IFLNK) {
      at = next;
      continue;
    }
    if (++symlinks > max_symlinks) return fail("{} goes through more than {} symlinks", path, max_symlinks);
    if (file->target.starts_with('/')) at.clear();
    put_first(file->target);
  }
  return find(at);
}

Result<Words> Source::glob(std::string_view pattern) {
  Words paths(1);
  for (const auto part : split(pattern, '/')) {
    Words longer;
    for (const auto& path : paths) {
      const auto folder = TRY(resolve(path));
      if (!folder || folder->type != S_IFDIR) continue;
      for (const auto& name : TRY(list(folder->path))) {
        if (glob_fits_or_equals(std::string(part), name) && TRY(find(join_path(folder->path, name))))
          longer.push_back(join_path(path, name));
      }
    }
    paths = std::move(longer);
  }
  return paths;
}

Result<std::string> Source::read_text(std::string_view path) {
  const auto file = TRY(resolve(path));
  if (!file || file->type != S_IFREG) return "";
  std::string text(std::min(file->size, 16 * MiB), '\0');
  TRY(read_exactly(TRY(read(*file)), text));
  return text;
}

// The folder may be a stranger's, and may change meanwhile, so the kernel too refuses every symlink.
Result<Fd> FolderSource::open_inside(const std::string& path, int flags) const {
  return open_beneath(folder_.get(), path, flags | O_NOFOLLOW);
}

Result<bool> FolderSource::holds_anything(const std::string& folder) {
  for (const auto& name : TRY(list(folder))) {
    if (TRY(find(join_path(folder, name)))) return true;
  }
  return false;
}

Result<std::optional<SourceFile>> FolderSource::find(const std::string& path) {
  const auto verdict = path.empty() ? IgnoreRules::Verdict() : rules_.judge(path);
  if (verdict.is_ignored && !verdict.may_hold_exceptions) return std::nullopt;
  const auto place = open_inside(path, O_PATH);
  if (!place && (place.error().errnum == ENOENT || place.error().errnum == ENOTDIR)) return std::nullopt;
  if (!place) return Failure(place.error());
  const auto status = TRY(status_of(place->get(), path));
  const mode_t type = status.st_mode & S_IFMT;
  if (type == S_IFSOCK || (verdict.is_ignored && (type != S_IFDIR || !TRY(holds_anything(path)))))
    return std::nullopt;
  SourceFile file{{.path = path,
                   .type = type,
                   .attributes = {.mode = status.st_mode & 07777, .mtime = status.st_mtim},
                   .size = type == S_IFREG ? static_cast<std::uint64_t>(status.st_size) : 0,
                   .device = status.st_rdev}};
  if (type == S_IFREG && status.st_nlink > 1)
    file.identity = fmt::format("{} {}", status.st_dev, status.st_ino);
  if (type == S_IFLNK) {
    file.target.resize(PATH_MAX);
    file.target.resize(
        TRY(check(::readlinkat(place->get(), "", file.target.data(), PATH_MAX), "cannot read {}", path)));
  }
  return file;
}

Result<Words> FolderSource::list(const std::string& folder) {
  auto names = list_directory(".", TRY(open_inside(folder, O_PATH | O_DIRECTORY)).get());
  if (!names) return in_context(folder, names.error());
  return names;
}

Result<Blob> FolderSource::open(const SourceFile& file) {
  Blob blob{TRY(open_inside(file.path, O_RDONLY | O_NONBLOCK | O_NOCTTY)), 0, file.size};
  const auto status = TRY(status_of(blob.file.get(), file.path));
  const std::string version = fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                                          status.st_ctim.tv_nsec);
  if (!S_ISREG(status.st_mode) || versions_.try_emplace(file.path, version).first->second != version)
    return fail("{} changed during the build", file.path);
  return blob;
}

Result<Stream> FolderSource::read(const SourceFile& file) {
  const auto blob = std::make_shared<Blob>(TRY(open(file)));
  return Stream([blob, stream = blob->read()](std::span<char> buffer) { return stream(buffer); });
}

}  // namespace mayfly::rootfs::dockerfile
