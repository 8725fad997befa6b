// Sums up the proxy's records for the person who ran the task.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/base/json.h"

namespace mayfly {

class EgressTally {
 public:
  static constexpr std::size_t max_notes = 20;

  void add(std::string_view event, const Json& record);
  void add_unrecorded(std::uint64_t denials) { left_out_ += denials; }

  // One line for each different denial or failure, in the order in which they first came.
  std::vector<std::string> notes() const;

 private:
  struct Note {
    std::string what;
    std::string flag;
    std::uint64_t count = 0;
  };

  std::vector<Note> notes_;
  std::uint64_t left_out_ = 0;
};

}  // namespace mayfly
