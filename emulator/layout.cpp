#include "emulator/layout.h"

#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "lib/base/files.h"

namespace mayfly::emulator {
namespace {

// Where /usr is merged, those after /opt are symlinks into it.
constexpr std::array system_folders = {"/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64"};

bool is_the_emulated_hosts_own(const std::string& path) {
  return path == "/" || path == "/dev" || path == "/run" || is_within(path, "/proc") ||
         is_within(path, "/sys");
}

// The path without symlinks. The name that the caller used must work inside too.
Result<std::string> resolve(const std::string& path, LaunchRequest& request) {
  std::string real = TRY(real_path(path));
  if (path.starts_with('/') && path != real) request.aliases.push_back({path, real});
  return real;
}

Result<> add_mount(const std::string& path, Mount::Kind kind, LaunchRequest& request) {
  const std::string real = TRY(resolve(path, request));
  if (is_the_emulated_hosts_own(real)) {
    return with_hint(fail("cannot share {}: the emulated host has its own", real),
                     "share, or start in, a folder that holds only what the command needs");
  }
  struct stat status {};
  TRY(check(::stat(real.c_str(), &status), "cannot share {}", path));
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
    return fail("cannot share {}: it is neither a folder nor a regular file", path);
  }
  request.mounts.push_back({real, kind, S_ISREG(status.st_mode)});
  return {};
}

// Sorts parents first. Of one path given twice the writable wins. A mount that its parent makes
// needless is left out, as rename() and link() would fail across it.
std::vector<Mount> simplify(std::vector<Mount> wanted) {
  std::ranges::sort(wanted, [](const Mount& a, const Mount& b) {
    return std::tie(a.path, b.kind) < std::tie(b.path, a.kind);
  });
  std::vector<Mount> mounts;
  std::string previous;
  for (const Mount& mount : wanted) {
    if (std::exchange(previous, mount.path) == mount.path) continue;
    const auto parent = std::find_if(mounts.rbegin(), mounts.rend(),
                                     [&](const Mount& outer) { return is_within(mount.path, outer.path); });
    if (parent == mounts.rend() || parent->kind != mount.kind) mounts.push_back(mount);
  }
  return mounts;
}

}  // namespace

Result<> lay_out(const Job& job, const Install& install, LaunchRequest& request) {
  for (const std::string folder : system_folders) {
    if (exists(folder)) TRY(add_mount(folder, Mount::Kind::system, request));
  }
  // Not the whole prefix, which may be ~/.local.
  for (const std::string& folder : {install.prefix + "/bin", install.prefix + "/lib/mayfly"}) {
    TRY(add_mount(folder, Mount::Kind::installed, request));
  }
  for (const Share& share : job.shares) {
    TRY(add_mount(share.path, share.writable ? Mount::Kind::writable : Mount::Kind::read_only, request));
  }
  request.mounts = simplify(std::move(request.mounts));
  const std::string directory = job.directory.empty() ? "/" : TRY(absolute_path(job.directory));
  request.directory = resolve(directory, request).value_or(directory);
  return {};
}

}  // namespace mayfly::emulator
