#include "agent/deadline.h"

#include <atomic>

#include "agent/cgroups.h"

namespace mayfly::agent {
namespace {

std::atomic<bool> has_run_out = false;

}  // namespace

Result<> follow_deadline(int socket, int tasks) {
  FrameReader reader;
  for (Deadline deadline = no_deadline;;) {
    const auto frame = reader.read(socket, deadline);
    if (!frame && frame.error().errnum != ETIMEDOUT) return {};
    has_run_out = !frame;
    if (!frame) {
      deadline = no_deadline;
      TRY(empty_cgroup(tasks));
    } else if (frame->kind == Kind::set_deadline) {
      deadline = after(Duration(TRY(decode<Duration::rep>(frame->payload))));
    } else {
      return unexpected(*frame);
    }
  }
}

bool is_past_deadline() { return has_run_out; }

}  // namespace mayfly::agent
