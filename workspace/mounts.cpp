#include "workspace/mounts.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "workspace/git/layout.h"
#include "workspace/pack/filter.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

bool is_kernel_path(std::string_view path) {
  return is_within(path, "/proc") || is_within(path, "/sys") ||
         (is_within(path, "/dev") && !is_within(path, "/dev/shm"));
}

// $HOME, and the account's own home where that differs. A static program cannot ask NSS.
std::vector<std::string> home_folders() {
  std::vector<std::string> folders;
  if (const auto home = environment_variable("HOME")) folders.push_back(*home);
  const std::string accounts = read_file("/etc/passwd").value_or("");
  for (const auto line : split_lines(accounts)) {
    const auto fields = split(line, ':');
    if (fields.size() > 5 && parse_number<uid_t>(fields[2]) == ::getuid()) folders.emplace_back(fields[5]);
  }
  for (auto& folder : folders) folder = real_path(folder).value_or("/");
  return folders;
}

Result<> check_place(const std::string& host, const Home& home) {
  const std::string hint = "mount only the files or folders that the task needs";
  if (host == "/") return with_hint(fail("it is the host's whole filesystem"), hint);
  if (is_kernel_path(host)) return fail("it belongs to the host's kernel");
  for (const auto& folder : home_folders()) {
    if (!is_within(folder, host)) continue;
    return with_hint(
        fail("it {} your home folder, with your keys and logins", folder == host ? "is" : "holds"), hint);
  }
  // One folder further up would have every project's conversations.
  if (is_within(parent_path(parent_path(host)), home.agents())) return {};
  for (const auto& state : {home.data, home.cache, home.run}) {
    if (is_within(host, state)) return fail("it is Mayfly's own state, with other sandboxes' files and logs");
  }
  return {};
}

Result<> check_type(Mount& mount) {
  Status status{};
  if (::stat(mount.host.c_str(), &status) != 0) {
    if (errno == ENOENT && mount.writable) return {};
    return Failure(Error{.message = errno_text(errno), .errnum = errno});
  }
  if (S_ISSOCK(status.st_mode)) return fail("it is a socket, which would let the task reach a host program");
  mount.single_file = S_ISREG(status.st_mode);
  if (!mount.single_file && !S_ISDIR(status.st_mode)) return fail("it is a device or a FIFO, not a file");
  return {};
}

// Checked before the task starts, so that its work does not end with nowhere to go. A read-only folder of the
// caller's own passes, since write-back can make it writable for a moment.
Result<> check_writable(const Mount& mount) {
  Status status{};
  const std::string root = mount.root();
  if (::stat(root.c_str(), &status) != 0 || ::faccessat(AT_FDCWD, root.c_str(), W_OK | X_OK, AT_EACCESS) == 0)
    return {};
  struct statvfs filesystem {};
  int cause = errno;
  if (::statvfs(root.c_str(), &filesystem) == 0 && (filesystem.f_flag & ST_RDONLY) != 0) cause = EROFS;
  if (cause == EACCES && status.st_uid == ::geteuid()) return {};
  return with_hint(make_failure(cause, "cannot write changes back in {}", fmt::make_format_args(root)),
                   "mount it without :rw, or pass --changes-to or --discard");
}

// What is withheld from a folder must not get in by being mounted itself.
Result<> check_name(Mount& mount, const WorkspaceSpec& spec) {
  const std::string name = file_name(mount.host);
  const Filter filter(Mount{.host = "/", .guest = "/"}, {}, spec.include);
  const Verdict verdict = filter.judge_path(mount.host.substr(1), !mount.single_file);
  mount.included = filter.includes(name) || std::ranges::count(spec.include, mount.guest) > 0;
  if (mount.included) return {};
  const std::string hint = fmt::format("pass --include {} if the task should have it", shell_quote(name));
  if (verdict.reason != Reason::none) return with_hint(fail("it is known to hold credentials"), hint);
  if (mount.host.find("/.git/") != std::string::npos && (mount.writable || mount.single_file)) {
    return with_hint(fail("it is inside .git, among hooks and credentials"), hint);
  }
  return {};
}

Result<Mount> check_mount(const MountSpec& asked, const WorkspaceSpec& spec, const Home& home) {
  if (asked.host.empty() || (asked.host + asked.guest).find('\0') != std::string::npos) {
    return fail("a path is empty or holds a NUL");
  }
  if (!asked.guest.starts_with('/')) return fail("the guest path {} is not absolute", asked.guest);
  Mount mount{.host = resolve_on_host("/", TRY(absolute_path(asked.host))),
              .guest = resolve_text("/", asked.guest),
              .writable = asked.writable};
  TRY(check_type(mount));
  TRY(check_place(mount.host, home));
  TRY(check_name(mount, spec));
  if (mount.writable && !spec.discard && spec.changes_to.empty()) TRY(check_writable(mount));
  if (mount.guest == "/" || is_kernel_path(mount.guest) || is_within(mount.guest, linked_git_folder)) {
    return fail("the guest needs {} for itself", mount.guest);
  }
  for (const auto& state : {home.data, home.cache, home.run}) {
    if (const auto path = path_under(state, mount.host)) mount.state.emplace_back(*path);
  }
  return mount;
}

// A linked worktree or a submodule is of no use to git without its repository, which lies elsewhere.
Result<> add_linked_repositories(std::vector<Mount>& mounts, const WorkspaceSpec& spec, const Home& home) {
  const std::size_t asked = mounts.size();
  for (std::size_t index = 0; index < asked; ++index) {
    const Mount checkout = mounts[index];
    if (checkout.single_file) continue;
    const auto repository = linked_repository(checkout.host);
    if (!repository) continue;
    if (Filter(checkout, spec.exclude, spec.include).judge_path(".git", false).reason != Reason::none)
      continue;
    if (guest_path_of(mounts, *repository)) {
      for (Mount& mount : mounts)
        mount.writable |= mount.linked_git && mount.host == *repository && checkout.writable;
      continue;
    }
    if (auto fit = check_place(*repository, home); !fit)
      return in_context("cannot mount " + *repository, fit.error());
    mounts.push_back({.host = *repository,
                      .guest = fmt::format("{}/{}", linked_git_folder, mounts.size() - asked),
                      .writable = checkout.writable,
                      .linked_git = true});
  }
  return {};
}

Result<> nest(std::vector<Mount>& mounts) {
  std::sort(mounts.begin(), mounts.end(), [](const Mount& a, const Mount& b) { return a.guest < b.guest; });
  for (auto inner = mounts.begin(); inner != mounts.end(); ++inner) {
    const auto outer = std::find_if(std::make_reverse_iterator(inner), mounts.rend(),
                                    [&](const Mount& mount) { return is_within(inner->guest, mount.guest); });
    if (outer == mounts.rend()) continue;
    if (outer->guest == inner->guest) return fail("two mounts have the guest path {}", inner->guest);
    if (outer->single_file) return fail("cannot mount {} inside the file {}", inner->guest, outer->guest);
    outer->nested.push_back({inner->guest.substr(outer->guest.size() + 1), inner->single_file});
  }
  return {};
}

}  // namespace

std::string Mount::root() const { return single_file ? parent_path(host) : host; }

std::string Mount::guest_path(std::string_view path) const {
  return single_file ? guest : join_path(guest, path);
}

Result<std::vector<Mount>> plan_mounts(const WorkspaceSpec& spec, const Home& home) {
  std::vector<Mount> mounts;
  for (const MountSpec& asked : spec.mounts) {
    auto mount = check_mount(asked, spec, home);
    if (!mount) return in_context("cannot mount " + asked.host, mount.error());
    mounts.push_back(*std::move(mount));
  }
  TRY(add_linked_repositories(mounts, spec, home));
  if (mounts.size() > max_mounts) {
    const Mount& extra = mounts[max_mounts];
    return with_hint(
        fail("cannot mount {} at {}: a sandbox has only {} mounts", extra.host, extra.guest, max_mounts),
        extra.linked_git ? "a linked worktree or a submodule takes a second one for its repository"
                         : "mount a folder that holds several of them");
  }
  TRY(nest(mounts));
  for (const Mount& mount : mounts) {
    if (mount.writable && !mount.single_file) TRY(make_directories(mount.host, 0777));
  }
  return mounts;
}

std::optional<std::string> guest_path_of(const std::vector<Mount>& mounts, std::string_view host_path) {
  const Mount* nearest = nullptr;
  for (const Mount& mount : mounts) {
    if (mount.single_file || !is_within(host_path, mount.host)) continue;
    if (nearest == nullptr || mount.host.size() > nearest->host.size()) nearest = &mount;
  }
  if (nearest == nullptr) return std::nullopt;
  return nearest->guest_path(*path_under(host_path, nearest->host));
}

}  // namespace mayfly::workspace
