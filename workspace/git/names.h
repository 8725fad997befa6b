// The two allow-lists for what is in a git folder (gitrepository-layout(5)): what a guest gets, and what
// it may send back. Paths are relative to the git folder.
#pragma once

#include <string>
#include <string_view>

#include "workspace/reason.h"

namespace mayfly::workspace {

// Files that only a guest's git folder has. They hold the caller's global attributes and ignore rules.
inline constexpr std::string_view guest_attributes_file = "mayfly-attributes";
inline constexpr std::string_view guest_excludes_file = "mayfly-excludes";

// Other tools keep keys, tokens and copies of the config beside git's own files. Judges the last name alone.
Reason reason_to_keep_out(std::string_view path);

// Each is checked in its own way before it comes back.
enum class GitPart : std::uint8_t {
  refused,
  folder,
  loose_object,
  pack,
  pack_index,
  promisor_mark,
  lfs_object,
  ref,
  packed_refs,
  id_list,
  log,
  index,
  config,
  text,  // git only shows it, or reads a number, an id or a name from it
  // From here on, the state of a stopped operation that says what git is to run next.
  plan,
  strategy,
  strategy_options,
  sequencer_options,
  apply_options,
};

// Whether git may take a program to run, or a place to write, from such a file.
constexpr bool may_name_program(GitPart part) { return part == GitPart::config || part >= GitPart::plan; }

struct GitName {
  GitPart part = GitPart::refused;
  Reason reason = Reason::none;  // why it is refused
};

GitName classify_git_file(std::string_view path);
GitName classify_git_folder(std::string_view path);

// Whether the host's file or folder may go: it is a ref, a log, or part of an operation that can be finished.
bool may_remove_git_path(std::string_view path);

// Whether it is a SHA-1 or a SHA-256, as git writes them.
bool is_object_id(std::string_view text);

// git-check-ref-format(1), for names under refs/.
bool is_ref_name(std::string_view name);

// A replacement makes git show other content than a commit has, in `git log` and `git status` alike.
bool is_replacement_ref(std::string_view name);

// A name as the most lenient filesystem compares it.
std::string fold_name(std::string_view name);

// Whether the word is among these, which spaces separate.
bool among(std::string_view word, std::string_view words);

}  // namespace mayfly::workspace
