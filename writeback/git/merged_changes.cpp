#include "writeback/git/merged_changes.h"

#include <climits>

#include "writeback/bases.h"
#include "writeback/conflicts.h"

namespace mayfly::writeback {
namespace {

Node new_node(Kind kind, std::uint32_t mode) {
  Node node{kind, mode};
  ::clock_gettime(CLOCK_REALTIME, &node.mtime);
  return node;
}

}  // namespace

const std::optional<Status>& MergedChanges::watch(const std::string& path) {
  if (const auto known = watched_.find(path); known != watched_.end()) return known->second;
  const auto status = status_beneath(in_.packed.root.get(), path);
  return watched_[path] = status ? std::optional(*status) : std::nullopt;
}

bool MergedChanges::has_host_moved_on() const {
  return std::ranges::any_of(watched_, [&](const auto& entry) {
    const auto& [path, was] = entry;
    const auto now = status_beneath(in_.packed.root.get(), path);
    return was && now ? was->st_ino != now->st_ino || !is_untouched(*was, *now) : was || now;
  });
}

Change& MergedChanges::record_only(const std::string& path) {
  const auto [entry, is_new] = all_.try_emplace(path);
  Change& change = entry->second;
  if (is_new) {
    if (const Node* agreed = in_.baseline.find(path)) change.before = change.after = *agreed;
    change.git_dir = repository_.changes.front().change.git_dir;
    repository_.changes.push_back({entry->first, change, GitPart::folder});
  }
  if (!change.is_merged) {
    change.in_guest = change.after;
    change.is_merged = change.applied = change.incidental = true;
  }
  return change;
}

void MergedChanges::leave_out(const std::string& path) {
  Change& change = record_only(path);
  change.in_guest = change.before;
}

Change& MergedChanges::put_on_host(const std::string& path) {
  Change& change = record_only(path);
  change.applied = change.incidental = false;
  change.on_host = watch(path);
  return change;
}

Result<> MergedChanges::write(const std::string& path, std::string_view content) {
  // A guest could otherwise turn the short lines of a packed-refs into files and folders without bound.
  if (path.size() > PATH_MAX) return fail("a ref has too long a name");
  const std::size_t sent = all_.size();
  make_folders(folder_of(path));
  Change& change = put_on_host(path);
  for (std::size_t added = sent; added < all_.size(); ++added) {
    TRY(allowance_.count_entry(path.size()));
    TRY(allowance_.count_bytes(4 * KiB));
  }
  if (!is_file(change.after) || change.content.empty()) change.after = new_node(Kind::file, 0644);
  if (host_has_file(change)) change.after->mode = safe_mode(Kind::file, change.on_host->st_mode);
  return files_.replace(change, content);
}

void MergedChanges::remove(const std::string& path) {
  if (!watch(path) || S_ISDIR(watch(path)->st_mode)) return;
  Change& change = put_on_host(path);
  if (!change.before) change.before = new_node(Kind::file, 0644);
  change.after.reset();
  change.content.clear();
}

void MergedChanges::make_folders(std::string_view path) {
  for (; path != repository_.common; path = folder_of(path)) {
    const std::string folder(path);
    const auto status = status_beneath(in_.packed.root.get(), folder);
    if (status && S_ISDIR(status->st_mode)) return;
    // A file there must be a ref, or a log, that is about to go.
    const auto planned = all_.find(folder);
    const bool gives_way = planned != all_.end() && planned->second.is_merged && !planned->second.applied &&
                           !brings_leaf(planned->second);
    is_blocked_ |= status && !gives_way;
    Change& change = put_on_host(folder);
    if (!brings_folder(change)) change.after = new_node(Kind::directory, 0755);
    change.content.clear();
  }
}

}  // namespace mayfly::writeback
