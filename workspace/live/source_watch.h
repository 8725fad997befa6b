// Collects the paths at which one mount's source may have changed.
#pragma once

#include "lib/base/tree_watch.h"
#include "workspace/pack/pack_cache.h"

namespace mayfly::workspace {

class SourceWatch {
 public:
  struct Suspects {
    bool empty() const { return !is_everything && paths.empty(); }
    void add(const Suspects& other);

    bool is_everything = false;
    // Each says whether the entry was created, moved or removed, as opposed to changed in place.
    std::map<std::string, bool> paths;
  };

  // `packed` must outlive this. What its manifest withholds is not watched.
  explicit SourceWatch(const PackedMount& packed) : packed_(packed) {}
  SourceWatch(const SourceWatch&) = delete;
  SourceWatch& operator=(const SourceWatch&) = delete;

  // Since the last call. Everything is suspect at the first call, after lost events, and at every call if the
  // source cannot be watched.
  Suspects take();
  // Call it when the manifest has come to withhold other paths.
  void follow_manifest();
  // Empty unless the user can do something about a source that cannot be watched.
  const std::string& warning() const { return warning_; }

 private:
  void start();
  void give_up(const Error& error);
  bool enters(const std::string& folder);

  const PackedMount& packed_;
  std::optional<TreeWatch> watch_;
  std::set<std::string> skipped_;  // folders that were not entered
  bool is_hopeless_ = false;
  std::string warning_;
};

}  // namespace mayfly::workspace
