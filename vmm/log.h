// The optional log of what the VMM was asked and did. Only the main thread writes it, so a guest cannot fill
// it.
#pragma once

#include <string>
#include <string_view>

#include "vmm/backings.h"

namespace mayfly::vmm {

class Log {
 public:
  enum class Level { off, error, warning, info, debug, trace };

  explicit Log(std::string instance_id) : instance_id_(std::move(instance_id)) {}

  // Takes the body of PUT /logger. Fields that are missing stay as they were.
  Result<> configure(JsonObject fields, Opener& opener);

  // `module` is "api" or "vm". A line that a full pipe has no room for is dropped.
  void write(Level level, std::string_view module, std::string_view message,
             const char* file = __builtin_FILE(), int line = __builtin_LINE()) const;

 private:
  std::string instance_id_;
  Fd sink_;
  Level level_ = Level::info;
  bool shows_level_ = false;
  bool shows_origin_ = false;
  std::string module_;
};

// Makes a single write and never waits, so the line is lost if the sink is a full pipe.
void write_line(const Fd& sink, const std::string& line);

}  // namespace mayfly::vmm
