// One step's progress on stderr: a line that counts up on a terminal, and a plain line elsewhere.
#pragma once

#include <string>

#include "lib/base/deadline.h"
#include "rootfs/stream.h"

namespace mayfly::rootfs {

class Progress {
 public:
  // `total` is 0 if it is not known.
  Progress(std::string step, std::uint64_t total, bool quiet);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Counts the bytes that pass. The stream must not outlive this.
  Stream track(Stream stream);

 private:
  void draw();

  std::string step_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  bool live_;
  Deadline next_draw_;
};

}  // namespace mayfly::rootfs
