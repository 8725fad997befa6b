// The read-only jobs that unpack a tar. It may be hostile.

#include <unistd.h>

#include "agent/mounts/change_stream.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "rootfs/import/tar_reader.h"
#include "workspace/pack/pack.h"
#include "writeback/placer.h"
#include "writeback/read_only_jobs.h"
#include "writeback/update_writer.h"

namespace mayfly::writeback {
namespace {

// Tar itself would strip what leads out of the folder. Here that is a refusal, since nobody reads a warning.
Result<std::string> relative_path(std::string_view spelled) {
  const auto names = split(spelled, '/');
  if (spelled.starts_with('/') || std::ranges::count(names, "..") > 0)
    return fail("its path leads out of the folder");
  std::string path = rootfs::clean_path(spelled);
  if (static_cast<std::size_t>(std::ranges::count(path, '/')) >= agent::max_change_depth)
    return fail(ErrorKind::too_large, "its path is over {} folders deep", agent::max_change_depth);
  return path;
}

// Follows no symlink, so an entry cannot write through an earlier one. The owner can read all that it makes.
class Unpacker {
 public:
  Unpacker(int stream, int root, Allowance& allowance)
      : tar_(rootfs::read_pipe(stream)), root_(root), allowance_(allowance) {}

  // Returns the paths of devices and FIFOs, which it does not make.
  Result<std::vector<std::string>> run() {
    while (const auto entry = TRY(tar_.next())) {
      if (auto added = add(*entry); !added) return in_context(entry->path.substr(0, 200), added.error());
    }
    if (!tar_.is_closed()) return fail("the tar is cut short");
    for (auto it = folders_.rbegin(); it != folders_.rend(); ++it) {
      const Fd folder = TRY(open_beneath(root_, it->first, O_RDONLY | O_DIRECTORY));
      TRY(check(::fchmod(folder.get(), safe_mode(Kind::directory, it->second.mode) | S_IRUSR | S_IXUSR),
                "cannot set a mode"));
      TRY(set_time(folder.get(), ".", it->second.mtime));
    }
    return std::move(special_);
  }

 private:
  Result<> add(const rootfs::TarEntry& entry) {
    const std::string path = TRY(relative_path(entry.path));
    if (path.empty()) return S_ISDIR(entry.type) ? Result<>() : fail("it has no name");
    TRY(allowance_.count_entry(path.size() + entry.target.size()));
    if (S_ISDIR(entry.type)) {
      TRY(make_folder(path));
      folders_[path] = entry.attributes;
      return {};
    }
    TRY(make_folder(std::string(folder_of(path))));
    if (folders_.contains(path)) return fail("it is in the tar as a folder too");
    const Fd folder = TRY(open_parent(root_, path));
    const std::string name(name_of(path));
    // As in tar, the last entry for a path stands.
    ::unlinkat(folder.get(), name.c_str(), 0);
    if (entry.type == 0) return add_hard_link(entry, folder.get(), name);
    if (S_ISREG(entry.type)) {
      TRY(add_file(entry, folder.get(), name));
    } else if (S_ISLNK(entry.type)) {
      TRY(check(::symlinkat(entry.target.c_str(), folder.get(), name.c_str()), "cannot create it"));
    } else {
      special_.push_back(path);
      return {};
    }
    return set_time(folder.get(), name, entry.attributes.mtime);
  }

  Result<> make_folder(const std::string& path) {
    if (path.empty() || folders_.contains(path)) return {};
    TRY(make_folder(std::string(folder_of(path))));
    TRY(allowance_.count_bytes(4 * KiB));
    TRY(check(::mkdirat(TRY(open_parent(root_, path)).get(), std::string(name_of(path)).c_str(), 0700),
              "cannot create {}", path));
    folders_[path] = {.mode = 0755, .mtime = {std::time(nullptr), 0}};
    return {};
  }

  Result<> add_file(const rootfs::TarEntry& entry, int folder, const std::string& name) {
    TRY(allowance_.count_bytes(entry.size));
    const Fd file = TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL));
    for (std::uint64_t at = 0; at < entry.size; at += chunk_.size()) {
      const std::size_t count = std::min(entry.size - at, chunk_.size());
      TRY(tar_.read({chunk_.data(), count}));
      TRY(write_with_holes(file.get(), {chunk_.data(), count}, at));
    }
    TRY(check(::ftruncate(file.get(), static_cast<off_t>(entry.size)), "cannot write"));
    TRY(check(::fchmod(file.get(), safe_mode(Kind::file, entry.attributes.mode) | S_IRUSR),
              "cannot set its mode"));
    return {};
  }

  // Each name counts in full, since the guest gets a copy for each.
  Result<> add_hard_link(const rootfs::TarEntry& entry, int folder, const std::string& name) {
    const std::string first = TRY(relative_path(entry.target));
    const auto status = status_beneath(root_, first);
    if (!status || !S_ISREG(status->st_mode)) return fail("it is a hard link to no earlier file");
    TRY(allowance_.count_bytes(status->st_size));
    TRY(check(::linkat(TRY(open_parent(root_, first)).get(), std::string(name_of(first)).c_str(), folder,
                       name.c_str(), 0),
              "cannot create it"));
    return {};
  }

  rootfs::TarReader tar_;
  int root_;
  Allowance& allowance_;
  std::map<std::string, rootfs::Attributes> folders_;
  std::vector<std::string> special_;
  std::string chunk_ = std::string(256 * KiB, '\0');
};

// The folder is packed as a read-only mount would be, so the same is withheld and rewritten.
Result<Manifest> write_update(const JobInputs& inputs, int root, const std::vector<std::string>& special) {
  const Filter& filter = inputs.packed.filter;
  const std::vector<Mount> mounts{inputs.job.mount};
  Scan scan = TRY(scan_mount(mounts.front(), root, filter));
  for (const auto& path : special) {
    // It may stand in for a file or for a folder.
    const Reason by_name =
        std::max(filter.judge_path(path, false).reason, filter.judge_path(path, true).reason);
    scan.withheld.try_emplace(path, Withheld{by_name == Reason::none ? Reason::special_file : by_name});
  }
  const Fd disk = TRY(open_at(inputs.staging.folder(), "disk", O_RDWR | O_CREAT | O_EXCL));
  Manifest manifest = TRY(pack_mount(mounts.front(), root, scan, {mounts}, disk.get())).manifest;
  TRY(remove_tree(unpacked_name, inputs.staging.folder()));
  UpdateWriter update(disk.get(), inputs.output);
  for (const auto& [path, node] : manifest.nodes)
    TRY(update.put(path, node, {agent::Expectation::Is::compatible}));
  TRY(update.finish());
  return manifest;
}

}  // namespace

Result<JobReport> unpack_tar(const JobInputs& inputs) {
  TRY(check(::mkdirat(inputs.staging.folder(), unpacked_name, 0700), "cannot write in {}",
            inputs.staging.path()));
  const Fd root = TRY(open_beneath(inputs.staging.folder(), unpacked_name, O_RDONLY | O_DIRECTORY));
  auto special = Unpacker(inputs.stream, root.get(), inputs.staging.allowance()).run();
  if (!special && special.error().kind != ErrorKind::too_large) special = blame("", std::move(special));
  if (!special) return Failure(special.error());
  if (inputs.job.task == Job::Task::untar) return JobReport();
  auto manifest = TRY(write_update(inputs, root.get(), *special));
  return JobReport{.manifest = std::move(manifest)};
}

}  // namespace mayfly::writeback
