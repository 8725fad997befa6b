#include "writeback/link_guard.h"

#include "lib/base/text.h"
#include "workspace/pack/credentials.h"

namespace mayfly::writeback {
namespace {

// The most path components to follow for one symlink, further symlinks included. It stops a guest's loops.
constexpr int max_link_steps = 512;

// Such as python, python3.13t or pypy3.
bool is_python(std::string_view name) {
  const auto version = name.find_last_not_of("0123456789.t") + 1;
  return name.substr(0, version) == "python" || name.substr(0, version) == "pypy";
}

}  // namespace

std::string LinkGuard::host_target(std::string_view path, std::string_view guest_target) const {
  const auto inside = path_under(guest_target, packed_.mount.guest);
  if (!inside || inside->starts_with('/')) return std::string(guest_target);
  std::string up;
  auto shared = folder_of(path);
  for (; !path_under(*inside, shared); shared = folder_of(shared)) up = join_path(up, "..");
  const std::string relative = join_path(up, *path_under(*inside, shared));
  return relative.empty() ? "." : relative;
}

Reason LinkGuard::judge(std::string_view path, std::string_view target) const {
  if (is_interpreter(path, target)) return Reason::none;
  int steps = 0;
  return follow(std::string(folder_of(path)), target, "", steps);
}

// Walks `target` from the folder `at`, and then `rest`, which has no `..` in it.
Reason LinkGuard::follow(std::string at, std::string_view target, std::string_view rest, int& steps) const {
  if (target.starts_with('/')) return Reason::symlink_outside;
  std::vector<std::string_view> names;
  for (const auto part : {target, rest}) {
    for (const auto name : split(part, '/')) {
      if (++steps > max_link_steps) return Reason::symlink_outside;
      if (name.empty() || name == ".") continue;
      // `..` must not climb out of the mount. Nor may it follow a name: a later run could make that name a
      // symlink, and the `..` would then lead anywhere.
      if (name == ".." && (!names.empty() || at.empty())) return Reason::symlink_outside;
      if (name == "..") {
        at.resize(folder_of(at).size());
      } else {
        names.push_back(name);
      }
    }
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::string next = join_path(at, names[i]);
    if (is_secret(next)) return Reason::withheld_in;
    for (const std::string& link : links_at(next)) {
      std::string after;
      for (std::size_t later = i + 1; later < names.size(); ++later) after = join_path(after, names[later]);
      if (after.empty() && is_interpreter(next, link)) continue;
      if (const Reason reason = follow(at, link, after, steps); reason != Reason::none) return reason;
    }
    at = std::move(next);
  }
  return Reason::none;
}

// A virtualenv is of no use without the links in its `bin` that lead to the image's Python. On the host
// such a link leads to the host's Python or nowhere, and the guest cannot make it lead to anything else.
bool LinkGuard::is_interpreter(std::string_view path, std::string_view target) const {
  if (name_of(folder_of(path)) != "bin" || !is_python(name_of(path)) || !is_python(name_of(target)))
    return false;
  const std::string mark = join_path(folder_of(folder_of(path)), "pyvenv.cfg");
  if (!received_.present.contains(mark) && baseline_.find(mark) == nullptr) return false;
  if (target == name_of(target)) return true;
  const bool is_installed = target.starts_with("/usr/") || target.starts_with("/bin/") ||
                            target.starts_with("/opt/") ||
                            contains_any(target, "/.local/share/uv/python/ /.pyenv/versions/");
  return is_installed && name_of(folder_of(target)) == "bin" && resolve_text("/", target) == target;
}

// The targets that a symlink at this path may end up with. Both the guest's and the host's count, since the
// guest's may yet be withheld or be in conflict.
std::vector<std::string> LinkGuard::links_at(const std::string& path) const {
  std::vector<std::string> targets;
  if (auto target = link_beneath(packed_.root.get(), path)) targets.push_back(*std::move(target));
  const auto sent = received_.present.find(path);
  if (sent == received_.present.end() || sent->second.node.kind != Kind::symlink) return targets;
  std::string target = host_target(path, sent->second.node.target);
  if (targets.empty() || targets.front() != target) targets.push_back(std::move(target));
  return targets;
}

// Whether the path was withheld from the task. A link to it could expose it in a folder that the host later
// serves, packs or mounts.
bool LinkGuard::is_secret(std::string_view path) const {
  const auto found = packed_.manifest.withheld.find(path);
  return found != packed_.manifest.withheld.end() && found->second.reason != Reason::mount_point;
}

}  // namespace mayfly::writeback
