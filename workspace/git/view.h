// The versions of git's own files that a guest gets, so that git works there as it does on the host.
#pragma once

#include <set>

#include "workspace/git/surroundings.h"

namespace mayfly::workspace {

// A git folder on the host → the paths of its work tree that the guest does not get as they are.
using MissingFiles = std::map<std::string, std::set<std::string, std::less<>>>;

void add_missing_files(const Manifest& manifest, MissingFiles& missing);

// All that shapes a mount's git files beside the mount's own content.
struct GitContext {
  const std::vector<Mount>& mounts;
  Surroundings surroundings;
  MissingFiles missing;  // from the mounts that were packed before this one
};

class GitView {
 public:
  GitView(const Mount& mount, const GitContext& context, Manifest& manifest)
      : mount_(mount), context_(context), manifest_(manifest) {}

  void note_git_folder(const SurveyEntry& entry);

  // Takes the host's content, and notes in `node` what write-back will need of it. Indexes must come
  // after everything else.
  std::string rewrite(const SurveyEntry& entry, std::string content, Node& node);

 private:
  std::string rewrite_pointer(const SurveyEntry& entry, std::string_view prefix, std::string content);
  std::string rewrite_config(const SurveyEntry& entry, const std::string& content);
  std::string rewrite_index(const SurveyEntry& entry, std::string content, Node& node);
  std::string host_folder(const SurveyEntry& entry) const;

  const Mount& mount_;
  const GitContext& context_;
  Manifest& manifest_;
  std::optional<MissingFiles> missing_;
};

}  // namespace mayfly::workspace
