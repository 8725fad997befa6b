#include "jailer/cgroup.h"

#include <mntent.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly::jailer {
namespace {

// The kernel may count a process in its cgroup for a moment after it has been reaped.
constexpr int removal_attempts = 1000;

Result<std::string> find_mount() {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  if (!table) return fail_errno("cannot read /proc/self/mounts");
  while (const mntent* mount = ::getmntent(table.get())) {
    if (std::string_view(mount->mnt_type) == "cgroup2") return mount->mnt_dir;
  }
  return fail("cgroup v2 is not mounted");
}

Result<> write_setting(const std::string& path, const std::string& value) {
  const Fd file = TRY(open_file(path, O_WRONLY));
  TRY(check(::write(file.get(), value.data(), value.size()), "cannot write {} to {}", value, path));
  return {};
}

Result<bool> lists(const std::string& path, std::string_view controller) {
  const std::string names = TRY(read_file(path));
  return std::ranges::count(split(trim(names), ' '), controller) > 0;
}

// Climbs only as far as it must, since a delegated subtree's owner cannot write above it.
Result<> enable_for_children(const std::string& mount, const std::string& cgroup,
                             const std::string& controller) {
  if (TRY(lists(cgroup + "/cgroup.subtree_control", controller))) return {};
  if (!TRY(lists(cgroup + "/cgroup.controllers", controller))) {
    if (cgroup == mount) return fail("cgroup v2 has no {} controller here", controller);
    TRY(enable_for_children(mount, parent_path(cgroup), controller));
  }
  auto enabled = write_setting(cgroup + "/cgroup.subtree_control", "+" + controller);
  if (!enabled && enabled.error().errnum == EBUSY) {
    return fail("cannot enable the {} controller under {}: it holds processes itself", controller, cgroup);
  }
  return enabled;
}

}  // namespace

Result<Cgroup> Cgroup::create(const Options& options) {
  Cgroup cgroup;
  if (options.cgroup_settings.empty() && !options.parent_cgroup) return cgroup;
  const std::string mount = TRY(find_mount());
  const std::string relative = options.parent_cgroup.value_or(file_name(options.exec_file));
  const std::string parent = relative.empty() ? mount : mount + "/" + relative;

  if (options.cgroup_settings.empty()) {
    // With no settings, the limits come from the parent, so it must exist. The program joins the parent
    // itself, unless that enables controllers for its children: cgroup v2 lets such a cgroup hold no process.
    if (!exists(parent)) return fail("the parent cgroup {} does not exist", parent);
    if (trim(TRY(read_file(parent + "/cgroup.subtree_control"))).empty()) {
      cgroup.folder_ = TRY(open_file(parent, O_PATH | O_DIRECTORY));
      return cgroup;
    }
  }
  TRY(make_directories(parent, 0755));
  for (const auto& setting : options.cgroup_settings) {
    const std::string controller = setting.file.substr(0, setting.file.find('.'));
    if (controller != "cgroup") TRY(enable_for_children(mount, parent, controller));
  }
  const std::string path = parent + "/" + options.id;
  TRY(cgroup.make(path));
  for (const auto& setting : options.cgroup_settings) {
    TRY(write_setting(path + "/" + setting.file, setting.value));
  }
  return cgroup;
}

Result<> Cgroup::make(const std::string& path) {
  if (::mkdir(path.c_str(), 0755) == 0) {
    made_ = path;
  } else if (errno != EEXIST) {
    return fail_errno("cannot create the cgroup {}", path);
  } else if (TRY(read_file(path + "/cgroup.events")).find("populated 0") == std::string::npos) {
    return fail("the cgroup {} is in use", path);
  }
  folder_ = TRY(open_file(path, O_PATH | O_DIRECTORY));
  return {};
}

Cgroup::~Cgroup() {
  if (made_.empty()) return;
  for (int attempt = 0; ::rmdir(made_.c_str()) < 0 && errno == EBUSY && attempt < removal_attempts;
       ++attempt) {
    ::poll(nullptr, 0, 1);
  }
}

}  // namespace mayfly::jailer
