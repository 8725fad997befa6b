// Which of a guest's symlinks stay inside their mount on the host.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

class LinkGuard {
 public:
  LinkGuard(const PackedMount& packed, const Baseline& baseline, const Received& received)
      : packed_(packed), baseline_(baseline), received_(received) {}

  // An absolute guest path means nothing on the host, so one that leads into the mount becomes relative.
  std::string host_target(std::string_view path, std::string_view guest_target) const;

  // Follows a host_target() through the guest's symlinks and the host's own.
  Reason judge(std::string_view path, std::string_view target) const;

 private:
  Reason follow(std::string at, std::string_view target, std::string_view rest, int& steps) const;
  std::vector<std::string> links_at(const std::string& path) const;
  bool is_interpreter(std::string_view path, std::string_view target) const;
  bool is_secret(std::string_view path) const;

  const PackedMount& packed_;
  const Baseline& baseline_;
  const Received& received_;
};

}  // namespace mayfly::writeback
