// The versions of git's own files that a guest gets, so that git works there as it does on the host.
#pragma once

#include <set>

#include "sandbox/workspace/git_layout.h"
#include "sandbox/workspace/survey.h"

namespace mayfly::workspace {

// A git folder on the host → the paths of its work tree that the guest does not get.
using MissingFiles = std::map<std::string, std::set<std::string, std::less<>>>;

void add_missing_files(const Manifest& manifest, MissingFiles& missing);

// All that shapes a mount's git files beside the mount's own content.
struct GitContext {
  const std::vector<Mount>& mounts;
  GitCaller caller;
  MissingFiles missing;  // from the mounts that were packed before this one
};

class GitView {
 public:
  GitView(const Mount& mount, const GitContext& context, Manifest& manifest)
      : mount_(mount), context_(context), manifest_(manifest) {}

  // Learns from a `.git` folder, or from a symlink that stands for hooks or config.
  void note(const SurveyEntry& entry);

  // Takes the host's content. Indexes must come after everything else.
  std::string rewrite(const SurveyEntry& entry, std::string content);

 private:
  std::string rewrite_pointer(const SurveyEntry& entry, std::string_view prefix, std::string content);
  std::string rewrite_config(const SurveyEntry& entry, std::string content);
  std::string rewrite_index(const SurveyEntry& entry, std::string content);
  void note_checkout(std::string_view path, std::string git_dir);
  void trust_hooks(const std::string& work_tree, std::string_view hooks_path);
  std::string host_folder(const SurveyEntry& entry) const;

  const Mount& mount_;
  const GitContext& context_;
  Manifest& manifest_;
  std::optional<MissingFiles> missing_;
};

}  // namespace mayfly::workspace
