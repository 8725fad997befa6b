#include "workspace/review/patch_paths.h"

#include "lib/base/files.h"
#include "workspace/paths.h"

namespace mayfly::workspace {

PatchPaths::PatchPaths(const std::vector<Mount>& mounts) {
  for (const Mount& mount : mounts) {
    if (!mount.writable || mount.linked_git) continue;
    if (sources_++ == 0) root_ = mount.root();
    while (!is_within(mount.root(), root_)) root_ = parent_path(root_);
  }
  if (root_.empty()) root_ = "/";
}

std::string PatchPaths::prefix_for(const Mount& mount) const {
  const std::string source = mount.root();
  return std::string(path_under(source, root_).value_or(""));
}

std::set<std::string> PatchPaths::choose(const Mount& mount, const std::vector<std::string>& asked) const {
  if (asked.empty()) return {""};
  std::set<std::string> chosen;
  const auto add = [&](const std::string& path, const std::string& top) {
    if (is_within(top, path)) {
      chosen.emplace("");
    } else if (const auto inside = path_under(path, top); inside && !mount.single_file) {
      chosen.emplace(*inside);
    }
  };
  for (const auto& path : asked) {
    if (path.starts_with('/')) add(resolve_text("/", path), mount.guest);
    if (!mount.linked_git) add(resolve_text(root_, path), mount.host);
  }
  return chosen;
}

std::vector<std::string> PatchPaths::notes() const {
  if (sources_ < 2) return {};
  return {fmt::format("the patch's paths start from {}", root_)};
}

}  // namespace mayfly::workspace
