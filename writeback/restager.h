// Reads what a guest sent, and stages the host's form of it in its place.
#pragma once

#include "writeback/guards.h"

namespace mayfly::writeback {

class Restager {
 public:
  Restager(const GuardInputs& inputs, Staging& staging, GuardFindings& findings)
      : in_(inputs), staging_(staging), findings_(findings) {}

  // Empty if it is over the limit.
  Result<std::optional<std::string>> read(const Change& change, std::size_t limit) const;

  // Empty unless the source has a regular file there, within the limit.
  std::optional<std::string> read_host(std::string_view path, std::size_t limit) const;

  Result<> replace(Change& change, std::string_view content) const;

  // Notes that only a part of the guest's file comes back. Call it before replace().
  void keep_original(const std::string& path, Change& change) const;

  // Makes `content`, which the host has now, the change's starting point, so that the two are not in
  // conflict.
  void base_on_host(const std::string& path, Change& change, std::string_view content) const;

 private:
  const GuardInputs& in_;
  Staging& staging_;
  GuardFindings& findings_;
};

}  // namespace mayfly::writeback
