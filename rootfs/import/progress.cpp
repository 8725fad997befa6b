#include "rootfs/import/progress.h"

#include <unistd.h>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {

Progress::Progress(std::string step, std::uint64_t total, bool quiet)
    : step_(std::move(step)), total_(total), live_(!quiet && ::isatty(STDERR_FILENO) == 1) {
  if (quiet || live_) return;
  const std::string size = total == 0 ? "" : ": " + format_size(total);
  (void)write_all(STDERR_FILENO, fmt::format("{}{}\n", step_, size));
}

Progress::~Progress() {
  if (!live_) return;
  draw();
  (void)write_all(STDERR_FILENO, "\n");
}

Stream Progress::track(Stream stream) {
  return observe(std::move(stream), [this](std::string_view bytes) -> Result<> {
    done_ += bytes.size();
    if (live_ && Clock::now() >= next_draw_) draw();
    return {};
  });
}

void Progress::draw() {
  const std::string of_total = total_ == 0 ? "" : " of " + format_size(total_);
  (void)write_all(STDERR_FILENO, fmt::format("\r{}: {}{}\x1b[K", step_, format_size(done_), of_total));
  next_draw_ = after(Duration(100));
}

}  // namespace mayfly::rootfs
