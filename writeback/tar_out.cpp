// The errands that make a tar of a source.

#include <archive.h>
#include <archive_entry.h>

#include "base/files.h"
#include "workspace/file_log.h"
#include "workspace/pack/survey.h"
#include "writeback/errands.h"

namespace mayfly::writeback {
namespace {

class TarWriter {
 public:
  explicit TarWriter(int root) : root_(root) {}

  // GNU's format holds names of any length, as plain bytes.
  Result<> open(int output) {
    archive_write_set_format_gnutar(archive_.get());
    return status_of(archive_write_open_fd(archive_.get(), output));
  }

  Result<> add(const std::string& path, mode_t type) {
    const Fd file =
        TRY(open_beneath(root_, path, (S_ISREG(type) ? O_RDONLY | O_NONBLOCK : O_PATH) | O_NOFOLLOW));
    Status status{};
    TRY(check(::fstat(file.get(), &status), "cannot examine {}", path));
    const Entry entry = make_entry(path, status.st_mode, status.st_mtime);
    if (S_ISLNK(status.st_mode))
      archive_entry_copy_symlink(entry.get(), TRY(link_beneath(root_, path)).c_str());
    std::uint64_t left = S_ISREG(status.st_mode) ? status.st_size : 0;
    if (left > 0 && status.st_nlink > 1) {
      const auto [first, is_first] = first_names_.try_emplace({status.st_dev, status.st_ino}, path);
      if (!is_first) archive_entry_copy_hardlink(entry.get(), first->second.c_str());
      if (!is_first) left = 0;
    }
    archive_entry_set_size(entry.get(), static_cast<la_int64_t>(left));
    TRY(status_of(archive_write_header(archive_.get(), entry.get())));
    while (left > 0) {
      const std::size_t count = TRY(read_some(file.get(), {chunk_.data(), std::min(left, chunk_.size())}));
      if (count == 0) return fail("{} changed while it was read", path);
      TRY(status_of(archive_write_data(archive_.get(), chunk_.data(), count)));
      left -= count;
    }
    return {};
  }

  Result<> add_fifo(const std::string& path) {
    return status_of(archive_write_header(archive_.get(), make_entry(path, S_IFIFO, 0).get()));
  }

  Result<> close() { return status_of(archive_write_close(archive_.get())); }

 private:
  using Entry = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;

  static Entry make_entry(const std::string& path, mode_t mode, time_t mtime) {
    Entry entry(archive_entry_new(), archive_entry_free);
    archive_entry_copy_pathname(entry.get(), path.c_str());
    archive_entry_set_mode(entry.get(), (mode & S_IFMT) | safe_mode(kind_of(mode), mode));
    archive_entry_set_mtime(entry.get(), std::max<time_t>(mtime, 0), 0);
    return entry;
  }

  Result<> status_of(la_ssize_t result) const {
    if (result >= 0) return {};
    const char* why = archive_error_string(archive_.get());
    return fail("cannot write the tar: {}", why == nullptr ? "libarchive failed" : why);
  }

  int root_;
  std::unique_ptr<archive, decltype(&archive_write_free)> archive_{archive_write_new(), archive_write_free};
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
  std::string chunk_ = std::string(256 * KiB, '\0');
};

Result<> add_all(TarWriter& tar, int root, const std::string& folder) {
  const auto names = TRY(list_directory(".", TRY(open_beneath(root, folder, O_PATH | O_DIRECTORY)).get()));
  for (const auto& name : names) {
    const std::string path = join_path(folder, name);
    const mode_t mode = TRY(status_beneath(root, path)).st_mode;
    TRY(tar.add(path, mode));
    if (S_ISDIR(mode)) TRY(add_all(tar, root, path));
  }
  return {};
}

// Returns lines for stderr, about what the other end cannot tell from the names.
Result<std::vector<std::string>> add_filtered(TarWriter& tar, const PackedMount& packed) {
  const Survey survey = TRY(survey_mount(packed.mount, packed.root.get(), packed.filter));
  Manifest left_out;
  for (const SurveyEntry& entry : survey.entries) {
    const auto added = entry.path.empty() ? Result<>() : tar.add(entry.path, entry.mode);
    if (!added && added.error().errnum != EACCES) return Failure(added.error());
    if (!added) left_out.withheld[entry.path] = {Reason::unreadable};
  }
  for (const auto& [path, why] : survey.withheld) {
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

Result<ErrandReport> make_tar(const ErrandInputs& inputs) {
  ErrandReport report;
  TarWriter tar(inputs.packed.root.get());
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
