#include "writeback/git/index_out.h"

#include <algorithm>
#include <tuple>

#include "lib/base/text.h"
#include "workspace/git/names.h"
#include "workspace/paths.h"

namespace mayfly::writeback {
namespace {

constexpr std::uint32_t symlink_mode = 0120000;

// Git checks a path when it adds it, not when it reads it. So `git checkout .` would write a forged
// entry for .git/hooks/pre-commit or ../x to just that place.
bool is_sound(const IndexEntry& entry) {
  const auto is_bad = [](std::string_view name) {
    return name.empty() || name == "." || name == ".." || fold_name(name) == ".git";
  };
  if (std::ranges::any_of(split(entry.path, '/'), is_bad)) return false;
  if (entry.mode == symlink_mode) return fold_name(name_of(entry.path)) != ".gitmodules";
  return entry.mode == 0100644 || entry.mode == 0100755 || entry.is_submodule();
}

}  // namespace

std::optional<GitIndex> index_for_host(GitIndex guest, const HostIndex& host) {
  const IndexEntry* previous = nullptr;
  for (IndexEntry& entry : guest.entries) {
    if (previous != nullptr && std::tie(previous->path, previous->stage) >= std::tie(entry.path, entry.stage))
      return std::nullopt;
    previous = &entry;
    const IndexEntry* known = host.index.find(entry.path, entry.stage);
    const bool same = known != nullptr && known->stages_the_same(entry);
    if (!same && !is_sound(entry)) return std::nullopt;
    entry.assume_unchanged = known != nullptr && known->assume_unchanged;
    // In a sparse checkout, git itself clears this flag from any file that it finds in the work tree.
    entry.skip_worktree = known != nullptr ? known->skip_worktree : entry.skip_worktree && host.is_sparse;
    // Git trusts a cached file time only if it is older than the index itself. The index is about to get a
    // new time, so times that git distrusts now are cleared, or it would start to trust them.
    entry.seen = same && known->seen.mtime < host.written_at ? known->seen : IndexEntry::Seen();
  }
  // Unless it is marked, the host's git makes it sparse as it reads it. Git 2.39 garbles an index in that
  // step if the index has an entry from `git add -N`.
  guest.is_sparse = host.index.is_sparse;
  // A forged cache of trees would make the next commit differ from what is staged.
  guest.extensions.clear();
  return guest;
}

}  // namespace mayfly::writeback
