// What may come back of a guest's git config, its index and git's small text files. Nothing here touches a
// file.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "lib/git/index.h"
#include "workspace/git/config.h"
#include "workspace/git/names.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

struct ConfigEdit {
  GitConfig unset;  // every value of each of these keys goes
  GitConfig added;
  bool withholds = false;  // the guest changed more than this
};

// What to do to the host's config, given what the guest's was and is now. With no `host`, the repository
// is the guest's own, and `added` is its whole config. Only what branches track, HTTP remotes and what a
// partial clone needs may come back. None of that names a program or a path.
ConfigEdit returning_config(const GitConfig* host, const GitConfig& was, const GitConfig& now);

// Whether objects may be missing because a remote has promised them.
bool is_partial_clone(const GitConfig& config);

struct HostIndex {
  GitIndex index;               // empty if the host has none
  std::int64_t written_at = 0;  // in seconds
  bool is_sparse = false;       // only some of the tracked files are checked out
};

// The index that the host gets: what the guest staged, and nothing else of the guest's.
// The flags, file times and caches in a guest's index can each hide a change from `git status`, so those
// are the host's or are left empty. Empty if the index has an entry that git itself would not add.
std::optional<GitIndex> index_for_host(GitIndex guest, const HostIndex& host);

inline constexpr std::size_t max_git_text_bytes = std::size_t{64} << 20;

// The id in a loose ref, or "" for a symbolic one. Empty if the text is neither.
std::optional<std::string> ref_target(std::string_view text);

struct PackedRefs {
  std::string format() const;
  std::set<std::string> ids() const;

  std::string header;
  std::map<std::string, std::string> lines;  // by the ref's name; a tag has a second line, for its commit
};

std::optional<PackedRefs> parse_packed_refs(std::string_view text);

// A file of a stopped merge, rebase or cherry-pick, less whatever in it names a program. `on_host` is the
// host's version, whose own commands stay. Empty if none of the file may come back.
std::optional<std::string> harmless_form(GitPart part, std::string_view text, std::string_view on_host);

// Whether every line is blank or a comment.
bool has_only_comments(std::string_view text);

}  // namespace mayfly::writeback
