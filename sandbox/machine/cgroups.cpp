#include "sandbox/machine/cgroups.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly {
namespace {

// A process may fork while its cgroup is being emptied.
constexpr int emptying_attempts = 10;

std::string path_of(const std::string& cgroup, std::string_view file) {
  return fmt::format("{}{}/{}", cgroup_mount, cgroup, file);
}

// Empty if the cgroup has no such file.
std::string setting(const std::string& cgroup, std::string_view file) {
  return std::string(trim(read_file(path_of(cgroup, file), 16 * MiB).value_or("")));
}

bool lists(const std::string& cgroup, std::string_view file, std::string_view word, char separator = ' ') {
  const std::string text = setting(cgroup, file);
  return std::ranges::count(split(text, separator), word) > 0;
}

Result<std::string> own_cgroup() {
  const std::string memberships = TRY(read_file("/proc/self/cgroup"));
  for (const auto line : split_lines(memberships)) {
    if (line.starts_with("0::/")) return std::string(line.substr(3));
  }
  return fail("this process is in no cgroup v2");
}

// From the cgroup itself up to the top of what this process can see.
std::vector<std::string> lineage(std::string cgroup) {
  std::vector<std::string> all{cgroup};
  while (cgroup != "/") all.push_back(cgroup = parent_path(cgroup));
  return all;
}

// Past memory.high the kernel slows the cgroup to a crawl, so that is a limit too.
std::uint64_t memory_limit(const std::string& cgroup) {
  const auto read = [&](const char* file) {
    return parse_number<std::uint64_t>(setting(cgroup, file)).value_or(UINT64_MAX);
  };
  return std::min(read("memory.max"), read("memory.high"));
}

bool has_limit(const std::string& cgroup) {
  const std::string cpu = setting(cgroup, "cpu.max");
  return memory_limit(cgroup) != UINT64_MAX || (!cpu.empty() && !cpu.starts_with("max"));
}

bool may_manage(const std::string& cgroup) {
  return ::access(path_of(cgroup, "cgroup.subtree_control").c_str(), W_OK) == 0;
}

// systemd turns a controller on only along the way to a unit that asks for it. Root may do the same, and
// that sets no limit.
bool offers(const std::string& cgroup, const std::string& controller) {
  if (lists(cgroup, "cgroup.controllers", controller)) return true;
  if (cgroup == "/" || ::geteuid() != 0) return false;
  const std::string parent = parent_path(cgroup);
  return offers(parent, controller) &&
         write_file(path_of(parent, "cgroup.subtree_control"), "+" + controller);
}

Result<> check_controllers(const std::string& cgroup) {
  for (const std::string controller : {"memory", "pids"}) {
    if (!offers(cgroup, controller)) return fail("the cgroup {} offers no {} controller", cgroup, controller);
  }
  return {};
}

Result<std::string> with_controllers(const std::string& cgroup) {
  TRY(check_controllers(cgroup));
  for (const std::string controller : {"memory", "pids", "cpu"}) {
    // Before version 252, systemd gives users no cpu controller.
    if (hands_down(cgroup, controller) || !offers(cgroup, controller)) continue;
    const auto enabled = write_file(path_of(cgroup, "cgroup.subtree_control"), "+" + controller);
    if (!enabled && controller != "cpu") return Failure(enabled.error());
  }
  return cgroup;
}

// Moves the cgroup's processes into the leaf "owner", so that it can hand controllers down to sandboxes. They
// stay inside the cgroup, and under all its limits.
Result<std::string> take_over(const std::string& cgroup) {
  TRY(check_controllers(cgroup));
  TRY(make_directories(path_of(cgroup, "owner"), 0755));
  for (int attempt = 1;; ++attempt) {
    const std::string processes = setting(cgroup, "cgroup.procs");
    for (const auto pid : split_lines(processes))
      (void)write_file(path_of(cgroup, "owner/cgroup.procs"), pid);
    auto parent = with_controllers(cgroup);
    if (parent || parent.error().errnum != EBUSY || attempt == emptying_attempts) return parent;
  }
}

// systemd starts a service's later commands, such as ExecStop, in the service's own cgroup. They would fail
// once that handed controllers down. Since version 251 it marks the units that it has delegated.
bool is_undelegated_service(const std::string& cgroup) {
  const auto is_marked = [&](const char* name) {
    return ::getxattr(path_of(cgroup, "").c_str(), name, nullptr, 0) > 0;
  };
  return cgroup.ends_with(".service") && exists("/run/systemd/system") && !is_marked("user.delegate") &&
         !is_marked("trusted.delegate");
}

Result<std::string> choose_cgroup_parent() {
  const std::string own = TRY(own_cgroup());
  // In a container that was given the host's hierarchy, the path leads to somebody else's cgroup.
  const std::string pid = std::to_string(::getpid());
  const bool is_where_it_seems = lists(own, "cgroup.procs", pid, '\n');
  if (!is_where_it_seems && own == TRY(own_cgroup()))
    return fail("{} does not show this process's own cgroup", cgroup_mount);
  if (!is_where_it_seems) return choose_cgroup_parent();  // another run has just moved this one

  const std::string parent = parent_path(own);
  if (file_name(own) == "owner" && may_manage(parent)) return take_over(parent);
  // Only the top of the whole hierarchy lacks this file, and only it may both hold processes and hand down.
  if (!exists(path_of(own, "cgroup.type")) && may_manage(own)) return with_controllers(own);
  if (environment_variable(delegated_variable)) return take_over(own);
  if (::geteuid() == 0) {
    if (is_undelegated_service(own)) return fail("no cgroup is delegated to {}", file_name(own));
    return take_over(own);
  }
  // Slices and a user's manager are writable too, but systemd alone may arrange them.
  const bool systemds = parent.ends_with(".slice") || file_name(parent).starts_with("user@");
  if (!systemds && !has_limit(own) && may_manage(parent) && own != "/") return with_controllers(parent);
  if (setting(own, "cgroup.procs") == pid && may_manage(own) && !is_undelegated_service(own))
    return take_over(own);
  return fail("no cgroup is delegated to this user");
}

// A new scope would lie under the user's manager, and so outside every cgroup below the user's slice.
bool new_scope_would_leave_a_limit() {
  for (const std::string& cgroup : lineage(own_cgroup().value_or("/"))) {
    const std::string name = file_name(cgroup);
    if (name.starts_with("user@") || (name.starts_with("user") && name.ends_with(".slice"))) break;
    if (has_limit(cgroup)) return true;
  }
  return false;
}

}  // namespace

bool hands_down(const std::string& cgroup, std::string_view controller) {
  return lists(cgroup, "cgroup.subtree_control", controller);
}

Result<std::string> find_cgroup_parent() {
  if (!lists("/", "cgroup.controllers", "memory")) {
    return with_hint(fail("{} is not cgroup v2 with a memory controller", cgroup_mount),
                     "boot with systemd.unified_cgroup_hierarchy=1");
  }
  auto parent = choose_cgroup_parent();
  if (parent) return parent;
  return with_hint(
      Failure(parent.error()),
      "run in a systemd user session (`loginctl enable-linger`), in a unit with Delegate=yes, or in a "
      "container whose own cgroup is writable");
}

std::optional<std::vector<std::string>> delegation_command() {
  const auto program = find_program("systemd-run");
  if (!program || !environment_variable("XDG_RUNTIME_DIR") || environment_variable(delegated_variable) ||
      !lists("/", "cgroup.controllers", "memory") || new_scope_would_leave_a_limit()) {
    return std::nullopt;
  }
  const std::vector<std::string> words{*program,    "--user", "--scope",      "--quiet",
                                       "--collect", "-p",     "Delegate=yes", "--"};
  // Try systemd-run first: once it has replaced this process, its failure would look like the task's.
  auto probe = words;
  probe.emplace_back("true");
  if (!run_for_output(probe)) return std::nullopt;
  return words;
}

std::uint64_t cgroup_memory_left() {
  std::uint64_t least = UINT64_MAX;
  for (const std::string& cgroup : lineage(own_cgroup().value_or("/"))) {
    const std::uint64_t limit = memory_limit(cgroup);
    if (limit == UINT64_MAX) continue;
    // The kernel drops cached files to make room. What is on tmpfs is not among these.
    const std::string statistics = setting(cgroup, "memory.stat");
    const std::uint64_t cached = keyed_number(statistics, "active_file").value_or(0) +
                                 keyed_number(statistics, "inactive_file").value_or(0);
    const std::uint64_t current = parse_number<std::uint64_t>(setting(cgroup, "memory.current")).value_or(0);
    least = std::min(least, limit - std::min(limit, current - std::min(current, cached)));
  }
  return least;
}

}  // namespace mayfly
