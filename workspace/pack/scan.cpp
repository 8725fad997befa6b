#include "workspace/pack/scan.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>

#include "agent/mounts/change_stream.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "workspace/git/ignore_rules.h"
#include "workspace/git/names.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_mount_entries = 1'000'000;

// The kernel stamps files from a clock that ticks at least every 10 ms. Some filesystems keep only
// whole seconds, or even ones, and a server's clock is not ours.
constexpr auto fine_tick = 20ms;
constexpr auto coarse_tick = 3s;

struct Folder {
  int fd;
  std::string path;
  Verdict verdict;
  bool remote = false;
  bool in_memory = false;
  bool is_git = false;
  // Its path from the nearest git folder, if that is a `.git` or lies in one.
  std::optional<std::string> in_git_dir;
  std::size_t depth = 0;
};

bool is_in_memory(int fd) {
  struct statfs filesystem {};
  return ::fstatfs(fd, &filesystem) == 0 &&
         (filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == RAMFS_MAGIC);
}

bool is_git_folder(std::string_view name, const std::vector<std::string>& names) {
  const auto has = [&](const char* wanted) { return std::binary_search(names.begin(), names.end(), wanted); };
  return name == ".git" || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))));
}

GitRole role_of(const Folder& folder, std::string_view name, mode_t mode) {
  if (S_ISLNK(mode)) return GitRole::none;
  if (name == ".git") return S_ISDIR(mode) ? GitRole::folder : GitRole::pointer;
  if (!S_ISREG(mode)) return GitRole::none;
  if (folder.in_git_dir && (is_within("/" + *folder.in_git_dir, "/logs") || name == "FETCH_HEAD"))
    return GitRole::log;
  if (name == "config" || name == "config.worktree") {
    const bool in_module = folder.verdict.in_git &&
                           ("/" + folder.path).find("/modules/") != std::string::npos &&
                           folder.path.find("/refs/") == std::string::npos;
    return folder.is_git || in_module ? GitRole::config : GitRole::none;
  }
  if (!folder.is_git) return GitRole::none;
  if (name == "gitdir") return GitRole::back_pointer;
  return name == "index" ? GitRole::index : GitRole::none;
}

class Scanner {
 public:
  Scanner(const Mount& mount, const Filter& filter, ScanFor purpose, IgnoreRules* ignoring,
          const std::set<std::string>* only)
      : mount_(mount), filter_(filter), ignoring_(ignoring), only_(only), scan_{purpose} {}

  Result<Scan> run(int root) {
    Folder top{.fd = root,
               .verdict = filter_.root(),
               .remote = is_on_network_filesystem(root),
               .in_memory = is_in_memory(root)};
    if (mount_.single_file) {
      TRY(visit(top, file_name(mount_.host)));
    } else {
      const Status status = TRY(status_beneath(root, ""));
      device_ = status.st_dev;
      root_is_in_memory_ = top.in_memory;
      add(top, {}, status);
      TRY(visit_folder(top, name_of(mount_.host)));
    }
    scan_.digest = hash_.finish();
    return std::move(scan_);
  }

 private:
  Result<> visit_folder(Folder& folder, std::string_view name) {
    const auto names = TRY(list_directory(".", folder.fd));
    folder.is_git = is_git_folder(name, names);
    if (folder.is_git && folder.verdict.in_git) folder.in_git_dir = "";
    for (const auto& inner : names) TRY(visit(folder, inner));
    return {};
  }

  Result<> visit(const Folder& folder, const std::string& name) {
    if (name.starts_with(journal_prefix)) return {};
    const std::string path = join_path(folder.path, name);
    if (only_ != nullptr && !is_covered_or_above(*only_, path)) return {};
    TRY(check_limits(folder, path));
    Status status{};
    if (::fstatat(folder.fd, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == EACCES) withhold(path, {Reason::unreadable});
      return errno == ENOENT || errno == EACCES ? Result<>() : fail_errno("cannot examine {}", path);
    }
    const bool is_folder = S_ISDIR(status.st_mode);
    Verdict verdict = filter_.judge(folder.verdict, path, is_folder);
    const auto in_git_dir =
        folder.in_git_dir ? std::optional(join_path(*folder.in_git_dir, name)) : std::nullopt;
    if (in_git_dir && verdict.reason == Reason::none && !verdict.included)
      verdict.reason = reason_to_keep_out(*in_git_dir);
    if (const Reason reason = fixed_reason(path, status); reason != Reason::none) {
      withhold(path, {reason});
      return {};
    }
    if (ignoring_ != nullptr && verdict.reason == Reason::none && !verdict.included &&
        TRY(ignoring_->ignores(path, is_folder)))
      verdict.reason = Reason::ignored;
    if (verdict.reason != Reason::none) {
      const bool in_part = is_folder && filter_.includes_beneath(path);
      withhold(path, {verdict.reason, in_part});
      if (!in_part) return {};
    }
    const GitRole role = mount_.single_file ? GitRole::none : role_of(folder, name, status.st_mode);
    const bool included = role == GitRole::config ? filter_.includes(path) : verdict.included;
    if (!is_folder) {
      add(folder, {.path = path, .role = role, .included = included}, status);
      return {};
    }
    const auto opened = open_at(folder.fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!opened) {
      if (opened.error().errnum == EACCES) withhold(path, {Reason::unreadable});
      return opened.error().errnum == ENOENT || opened.error().errnum == EACCES ? Result<>()
                                                                                : Failure(opened.error());
    }
    Folder inner{
        .fd = opened->get(),
        .path = path,
        .verdict = verdict,
        .remote = folder.remote || (status.st_dev != device_ && is_on_network_filesystem(opened->get())),
        .in_memory = status.st_dev == device_ ? root_is_in_memory_ : is_in_memory(opened->get()),
        .in_git_dir = in_git_dir,
        .depth = folder.depth + 1};
    add(inner, {.path = path, .role = role}, status);
    return visit_folder(inner, name);
  }

  Result<> check_limits(const Folder& folder, const std::string& path) const {
    const char* hint = "leave part of it out with --exclude";
    if (scan_.entries.size() + scan_.withheld.size() > max_mount_entries) {
      return with_hint(fail("it has over {} files and folders", max_mount_entries), hint);
    }
    if (folder.depth < agent::max_change_depth && path.size() <= agent::max_change_path_bytes) return {};
    return with_hint(fail("a path is over {} bytes long or {} folders deep: {:.100}...",
                          agent::max_change_path_bytes, agent::max_change_depth, path),
                     hint);
  }

  // The reasons to withhold an entry that no --include overrules.
  Reason fixed_reason(const std::string& path, const Status& status) const {
    for (const MountPoint& point : mount_.nested) {
      if (point.path == path) return Reason::mount_point;
    }
    if (std::count(mount_.state.begin(), mount_.state.end(), path) > 0) return Reason::mayfly_state;
    return kind_of(status.st_mode) == Kind::special ? Reason::special_file : Reason::none;
  }

  void add(const Folder& folder, ScanEntry entry, const Status& status) {
    entry.mode = status.st_mode;
    entry.mtime = status.st_mtim;
    entry.stamp = stamp_of(status, entry.role);
    if (folder.in_memory && S_ISREG(status.st_mode) && scan_.purpose == ScanFor::guests_disk)
      entry.stamp.content = hash_content(folder.fd, std::string(name_of(entry.path)));
    hash(entry.path, entry.stamp);
    if (!S_ISDIR(status.st_mode)) {
      const bool coarse = folder.remote || status.st_ctim.tv_nsec % 10'000'000 == 0;
      const auto changed = std::chrono::system_clock::from_time_t(status.st_ctim.tv_sec) +
                           std::chrono::nanoseconds(status.st_ctim.tv_nsec);
      entry.settled_at = changed + (coarse ? coarse_tick : fine_tick);
      entry.has_other_names = status.st_nlink > 1;
      scan_.settled_at = std::max(scan_.settled_at, entry.settled_at);
    }
    scan_.has_git |= entry.role != GitRole::none;
    scan_.entries.push_back(std::move(entry));
  }

  // It is only ever compared with an earlier one from this machine, so any quick hash will do. It is never 0.
  std::uint64_t hash_content(int folder, const std::string& name) {
    const Fd file = open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK).value_or(Fd());
    chunk_.resize(256 * KiB);
    std::uint64_t sum = 0;
    for (ssize_t count = 0; (count = ::read(file.get(), chunk_.data(), chunk_.size())) > 0;)
      sum = sum * 31 + std::hash<std::string_view>()(std::string_view(chunk_).substr(0, count));
    return sum | 1;
  }

  void withhold(const std::string& path, Withheld why) {
    const int saved = errno;
    hash(path, {.inode = static_cast<std::uint64_t>(why.reason)});
    scan_.withheld[path] = why;
    errno = saved;
  }

  void hash(const std::string& path, const Stamp& stamp) {
    hash_.update({path.c_str(), path.size() + 1});
    hash_.update(bytes_of(stamp));
  }

  const Mount& mount_;
  const Filter& filter_;
  IgnoreRules* ignoring_;
  const std::set<std::string>* only_;
  dev_t device_ = 0;
  bool root_is_in_memory_ = false;
  std::string chunk_;
  Scan scan_;
  Sha256 hash_;
};

}  // namespace

Result<Scan> scan_mount(const Mount& mount, int root, const Filter& filter, ScanFor purpose,
                        IgnoreRules* ignoring, const std::set<std::string>* only) {
  return Scanner(mount, filter, purpose, ignoring, only).run(root);
}

Stamp stamp_of(const Status& status, GitRole role) {
  return {status.st_mode | static_cast<std::uint64_t>(role) << 32, status.st_ino,
          static_cast<std::uint64_t>(status.st_size), nanoseconds_of(status.st_mtim),
          nanoseconds_of(status.st_ctim)};
}

}  // namespace mayfly::workspace
