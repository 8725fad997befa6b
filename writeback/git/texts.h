// Git's small text files, as they may come back from a guest. Nothing here touches a file.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "workspace/git/names.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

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
