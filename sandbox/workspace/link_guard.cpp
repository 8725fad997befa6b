#include "sandbox/workspace/link_guard.h"

#include "base/text.h"

namespace mayfly::workspace {
namespace {

// The components that following one symlink may take, those of further symlinks included.
constexpr int max_link_steps = 256;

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
  std::string at(folder_of(path));
  int steps = 0;
  return follow(at, target, steps);
}

Reason LinkGuard::follow(std::string& at, std::string_view target, int& steps) const {
  if (target.starts_with('/')) return Reason::symlink_outside;
  bool descended = false;
  for (const auto name : split(target, '/')) {
    if (++steps > max_link_steps) return Reason::symlink_outside;
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      // After a name it may lead anywhere, since a later run could make that name a symlink.
      if (descended || at.empty()) return Reason::symlink_outside;
      at.resize(folder_of(at).size());
      continue;
    }
    descended = true;
    std::string next = join_path(at, name);
    if (is_secret(next)) return Reason::withheld_in;
    if (const auto link = link_at(next)) {
      if (const Reason reason = follow(at, *link, steps); reason != Reason::none) return reason;
    } else {
      at = std::move(next);
    }
  }
  return Reason::none;
}

std::optional<std::string> LinkGuard::link_at(const std::string& path) const {
  if (const auto sent = received_.present.find(path); sent != received_.present.end()) {
    const Node& node = sent->second.node;
    const Node* known = baseline_.find(path);
    const bool is_new = known == nullptr || !known->same(node);
    if (is_new && node.kind == Kind::symlink) return host_target(path, node.target);
    if (is_new && known != nullptr) return std::nullopt;
  }
  auto target = link_beneath(packed_.root.get(), path);
  return target ? std::optional(*std::move(target)) : std::nullopt;
}

bool LinkGuard::is_secret(std::string_view path) const {
  const auto found = packed_.manifest.withheld.find(path);
  if (found == packed_.manifest.withheld.end()) return false;
  return found->second.reason == Reason::credential || found->second.reason == Reason::mayfly_state;
}

}  // namespace mayfly::workspace
