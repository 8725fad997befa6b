#include "rootfs/import/bundle.h"

#include <sys/stat.h>

#include "lib/base/files.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs {
namespace {

// Against an archive that fills memory with members, or whose links form a loop.
constexpr std::size_t max_members = 10'000;
constexpr int max_member_links = 8;

}  // namespace

Bundle Bundle::of_folder(Fd folder) {
  Bundle bundle;
  bundle.fd_ = std::move(folder);
  return bundle;
}

Result<Bundle> Bundle::of_tar(const Blob& tar) {
  Bundle bundle;
  bundle.fd_ = TRY(duplicate(tar.file.get()));
  auto& members = bundle.members_.emplace();
  TarReader reader(tar.file.get(), tar.size);
  std::size_t count = 0;
  while (const auto entry = TRY(reader.next())) {
    if (++count > max_members) {
      const auto blob = members.lower_bound("blobs/sha256/");
      if (blob != members.end() && blob->first.starts_with("blobs/sha256/")) {
        return fail("the archive has more than {} files", max_members);
      }
      members.clear();
      break;
    }
    const std::string path = clean_path(entry->path);
    // `docker save` stores a layer that repeats as a symlink.
    if (entry->type == S_IFLNK) members[path] = {.link = clean_path(path + "/../" + entry->target)};
    if (entry->type == 0) members[path] = {.link = clean_path(entry->target)};
    if (entry->type == S_IFREG) members[path] = {.offset = reader.position(), .size = entry->size};
  }
  return bundle;
}

Result<Blob> Bundle::open(const std::string& path) const {
  return members_ ? open_member(clean_path(path)) : open_in_folder(clean_path(path));
}

Result<Blob> Bundle::open_member(const std::string& path) const {
  auto found = members_->find(path);
  for (int links = 0; found != members_->end() && links <= max_member_links; ++links) {
    const Member& member = found->second;
    if (!member.link) return Blob{TRY(duplicate(fd_.get())), member.offset, member.size};
    found = members_->find(*member.link);
  }
  return fail("the archive has no file '{}'", path.substr(0, 200));
}

Result<Blob> Bundle::open_in_folder(const std::string& path) const {
  const auto real_path_of = [](const Fd& fd) { return real_path(fmt::format("/proc/self/fd/{}", fd.get())); };
  // A hostile layout may link to the host's files, so check where the path leads before reading it. O_PATH,
  // because merely opening a device or a FIFO can block or have side effects.
  const Fd found = TRY(open_at(fd_.get(), path, O_PATH));
  if (!is_within(TRY(real_path_of(found)), TRY(real_path_of(fd_)))) {
    return fail("'{}' is a link that leads out of the folder", path);
  }
  const auto status = TRY(status_of(found.get(), path));
  if (!S_ISREG(status.st_mode)) return fail("'{}' is not a regular file", path);
  Fd file = TRY(own(::open(fmt::format("/proc/self/fd/{}", found.get()).c_str(), O_RDONLY | O_CLOEXEC),
                    "cannot open {}", path));
  return Blob{std::move(file), 0, static_cast<std::uint64_t>(status.st_size)};
}

}  // namespace mayfly::rootfs
