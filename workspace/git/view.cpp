#include "workspace/git/view.h"

#include "lib/base/text.h"
#include "lib/git/index.h"
#include "rootfs/erofs_reader.h"
#include "workspace/git/config_in.h"
#include "workspace/git/layout.h"
#include "workspace/pack/credentials.h"
#include "workspace/paths.h"

namespace mayfly::workspace {

void add_missing_files(const Manifest& manifest, MissingFiles& missing) {
  for (const auto& [path, withheld] : manifest.withheld) {
    if (withheld.in_part && withheld.reason != Reason::tokens) continue;
    for (std::string_view folder = path; !folder.empty();) {
      folder = folder_of(folder);
      const auto checkout = manifest.checkouts.find(std::string(folder));
      if (checkout != manifest.checkouts.end()) missing[checkout->second].emplace(*path_under(path, folder));
    }
  }
}

void GitView::note_git_folder(const ScanEntry& entry) {
  manifest_.checkouts[std::string(folder_of(entry.path))] = join_path(mount_.host, entry.path);
}

std::string GitView::rewrite(const ScanEntry& entry, std::string content, Node& node) {
  if (entry.role == GitRole::pointer) return rewrite_pointer(entry, "gitdir: ", std::move(content));
  if (entry.role == GitRole::back_pointer) return rewrite_pointer(entry, "", std::move(content));
  if (entry.role == GitRole::index) return rewrite_index(entry, std::move(content), node);
  if (entry.included) return content;
  if (entry.role == GitRole::config) return node.git_config = rewrite_config(entry, content);
  std::string log = log_without_secrets(content);
  if (log != content) manifest_.withheld[entry.path] = {Reason::git_credentials, true};
  return log;
}

std::string GitView::rewrite_pointer(const ScanEntry& entry, std::string_view prefix, std::string content) {
  const std::string_view target = prefix.empty() ? trim(content) : git_pointer_target(content);
  if (target.empty()) return content;
  const std::string on_host = resolve_on_host(host_folder(entry), target);
  if (entry.role == GitRole::pointer) manifest_.checkouts[std::string(folder_of(entry.path))] = on_host;
  const auto in_guest = guest_path_of(context_.mounts, on_host);
  if (!in_guest || *in_guest == resolve_text(mount_.guest_path(folder_of(entry.path)), target))
    return content;
  return fmt::format("{}{}\n", prefix, *in_guest);
}

std::string GitView::rewrite_config(const ScanEntry& entry, const std::string& content) {
  const GitConfig own = parse_git_config(content);
  if (has_credentials(own)) manifest_.withheld[entry.path] = {Reason::git_credentials, true};
  const auto& prepared = context_.host.git_files;
  const auto whole = prepared.find(entry.path);
  GitConfig guest = whole != prepared.end() ? parse_git_config(whole->second) : without_credentials(own);
  if (mount_.writable && name_of(entry.path) == "config.worktree") make_filters_strict(guest);
  for (GitSetting& setting : guest) {
    if (!setting.is("core", "worktree")) continue;
    setting.value =
        guest_path_of(context_.mounts, work_tree_of(host_folder(entry), own)).value_or(setting.value);
  }
  return format_git_config(without_overruled(std::move(guest)));
}

// Git does not look for a file that it is told to assume unchanged, so it does not miss a withheld one.
std::string GitView::rewrite_index(const ScanEntry& entry, std::string content, Node& node) {
  auto index = parse_git_index(content, [&](const std::string& name) {
    return read_host_file(join_path(host_folder(entry), name), max_git_index_bytes);
  });
  node.staged_digest = index ? digest_of(*index) : staged_digest(content);
  if (!index) return content;
  if (!missing_) {
    missing_ = context_.missing;
    add_missing_files(manifest_, *missing_);
  }
  const auto& missing = (*missing_)[host_folder(entry)];
  bool changed = index->was_split;
  for (IndexEntry& tracked : index->entries) {
    std::string_view path = tracked.path;
    while (!path.empty() && !missing.contains(path)) path = folder_of(path);
    if (!path.empty()) changed = tracked.assume_unchanged = true;
  }
  const auto time = describe_files(*index, host_folder(entry), node.mtime);
  node.mtime = time.value_or(node.mtime);
  return changed || time ? format_git_index(*index) : content;
}

// Returns the index's new time, or nothing if the guest does not have its work tree.
std::optional<timespec> GitView::describe_files(GitIndex& index, const std::string& git_dir,
                                                timespec written) {
  if (!make_own_files_) return std::nullopt;
  for (const auto& [work_tree, its_git_dir] : manifest_.checkouts) {
    if (its_git_dir != git_dir) continue;
    if (!own_files_) own_files_.emplace(make_own_files_());
    return own_files_->describe_in(index, work_tree, written);
  }
  const auto linked = context_.linked.find(git_dir);
  if (linked == context_.linked.end()) return std::nullopt;
  rootfs::ErofsReader disk(linked->second.disk);
  const auto find_inode = [&](std::string_view path) {
    const auto file = disk.look_up(path).value_or(std::nullopt);
    return file ? file->nid : 0;
  };
  return PackedFiles(linked->second.root, linked->second.scan, find_inode).describe_in(index, "", written);
}

std::string GitView::host_folder(const ScanEntry& entry) const {
  return join_path(mount_.host, folder_of(entry.path));
}

}  // namespace mayfly::workspace
