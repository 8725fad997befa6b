// What a received stream changes, measured against what the host last had from this guest.
#pragma once

#include <optional>

#include "sandbox/workspace/paths.h"
#include "sandbox/workspace/staging.h"

namespace mayfly::workspace {

struct Change {
  bool goes_ahead() const { return held == Reason::none; }
  bool changes_kind() const { return before && after && before->kind != after->kind; }

  // Only a folder's time moved, or a file is here only to be linked with another. The log omits these.
  bool incidental = false;
  std::optional<Node> before;
  std::optional<Node> after;
  std::string content;  // in the staging folder

  Reason held = Reason::none;
  bool held_with_folder = false;
  bool made_plain = false;             // a git config of which only part may pass
  std::optional<std::string> git_dir;  // the outermost one that it is in
  std::optional<Status> on_host;       // when it was checked for conflict
};

// By relative path, so a folder comes before what is in it.
using Changes = std::map<std::string, Change, std::less<>>;

// The tree that host and guest agree on: the disk's, moved on by each write-back.
class Baseline {
 public:
  explicit Baseline(const Manifest& manifest) : tree_(manifest.nodes.begin(), manifest.nodes.end()) {}

  const Node* find(std::string_view path) const;

  // Whether a write-back created it.
  bool from_guest(std::string_view path) const { return created_.contains(path); }

  Changes compare(const Received& received) const;

  // Takes on the changes that went ahead.
  void advance(const Changes& changes);

 private:
  void remove_beneath(const std::string& folder, Changes& changes) const;

  Tree tree_;
  std::set<std::string, std::less<>> created_;
};

}  // namespace mayfly::workspace
