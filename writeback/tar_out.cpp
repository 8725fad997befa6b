// The read-only jobs that make a tar of a source.

#include "lib/base/files.h"
#include "rootfs/import/tar_writer.h"
#include "workspace/file_log.h"
#include "workspace/pack/scan.h"
#include "writeback/read_only_jobs.h"

namespace mayfly::writeback {
namespace {

// A tar of files beneath one folder.
class FolderTar {
 public:
  explicit FolderTar(int root) : root_(root) {}

  Result<> open(int output) { return tar_.open(output, rootfs::TarWriter::Format::gnu); }

  Result<> add(const std::string& path, mode_t type) {
    const Fd file =
        TRY(open_beneath(root_, path, (S_ISREG(type) ? O_RDONLY | O_NONBLOCK : O_PATH) | O_NOFOLLOW));
    const auto status = TRY(status_of(file.get(), path));
    rootfs::TarEntry entry = make_entry(path, status.st_mode, status.st_mtime);
    if (S_ISLNK(status.st_mode)) entry.target = TRY(link_beneath(root_, path));
    if (S_ISREG(status.st_mode)) entry.size = status.st_size;
    if (entry.size > 0 && status.st_nlink > 1) {
      const auto [first, is_first] = first_names_.try_emplace({status.st_dev, status.st_ino}, path);
      if (!is_first) return tar_.add({path, 0, first->second, entry.attributes});
    }
    std::uint64_t left = entry.size;
    return tar_.add(entry, [&](std::span<char> buffer) -> Result<std::size_t> {
      if (left == 0) return 0;
      const std::size_t count = TRY(read_some(file.get(), buffer.first(std::min(left, buffer.size()))));
      if (count == 0) return fail("{} changed while it was read", path);
      left -= count;
      return count;
    });
  }

  Result<> add_fifo(const std::string& path) { return tar_.add(make_entry(path, S_IFIFO, 0)); }
  Result<> close() { return tar_.close(); }

 private:
  static rootfs::TarEntry make_entry(const std::string& path, mode_t mode, time_t mtime) {
    rootfs::TarEntry entry{.path = path, .type = mode & S_IFMT};
    entry.attributes.mode = safe_mode(kind_of(mode), mode);
    entry.attributes.mtime = {std::max<time_t>(mtime, 0), 0};
    return entry;
  }

  int root_;
  rootfs::TarWriter tar_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
};

Result<> add_all(FolderTar& tar, int root, const std::string& folder) {
  const auto names = TRY(list_beneath(root, folder));
  for (const auto& name : names) {
    const std::string path = join_path(folder, name);
    const mode_t mode = TRY(status_beneath(root, path)).st_mode;
    TRY(tar.add(path, mode));
    if (S_ISDIR(mode)) TRY(add_all(tar, root, path));
  }
  return {};
}

// Returns lines for stderr, about what the other end cannot tell from the names.
Result<std::vector<std::string>> add_filtered(FolderTar& tar, const PackedMount& packed) {
  const Scan scan = TRY(scan_mount(packed.mount, packed.root.get(), packed.filter));
  Manifest left_out;
  for (const ScanEntry& entry : scan.entries) {
    const auto added = entry.path.empty() ? Result<>() : tar.add(entry.path, entry.mode);
    if (!added && added.error().errnum != EACCES) return Failure(added.error());
    if (!added) left_out.withheld[entry.path] = {Reason::unreadable};
  }
  for (const auto& [path, why] : scan.withheld) {
    if (why.reason == Reason::unreadable || why.reason == Reason::mayfly_state) {
      left_out.withheld[path] = why;
    } else if (!why.in_part && why.reason != Reason::git_private) {
      TRY(tar.add_fifo(path));
    }
  }
  Mount on_host = packed.mount;
  on_host.guest = on_host.host;
  return summarize_packed(on_host, left_out);
}

}  // namespace

Result<JobReport> make_tar(const JobInputs& inputs) {
  JobReport report;
  FolderTar tar(inputs.packed.root.get());
  TRY(tar.open(inputs.output));
  if (inputs.job.task == Job::Task::tar_whole) {
    TRY(add_all(tar, inputs.packed.root.get(), ""));
  } else {
    report.notes = TRY(add_filtered(tar, inputs.packed));
  }
  TRY(tar.close());
  return report;
}

}  // namespace mayfly::writeback
