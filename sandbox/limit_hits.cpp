#include "sandbox/limit_hits.h"

#include "sandbox/records.h"

namespace mayfly {

void LimitHits::hit(const std::string& limit, std::string_view reported_by, const std::string& line) {
  if (const std::lock_guard lock(mutex_); !hits_.insert(limit).second) return;
  record_limit(log_, limit, reported_by);
  notify_(line);
}

void LimitHits::guest_hit(agent::Limit limit) {
  if (limit == agent::Limit::memory) {
    hit("memory", "guest",
        fmt::format("the task ran out of memory ({}) and a process was killed; raise --memory",
                    format_size(limits_.memory)));
  } else if (limit == agent::Limit::disk) {
    hit("disk", "guest",
        fmt::format("the task filled its disk ({}); raise --disk", format_size(limits_.disk)));
  } else if (limit == agent::Limit::inodes) {
    hit("disk", "guest",
        fmt::format("the task ran out of inodes: its disk ({}) holds no more files; raise --disk",
                    format_size(limits_.disk)));
  } else {
    hit("pids", "guest",
        fmt::format("the task reached its limit of {} processes; raise --pids", limits_.pids));
  }
}

std::size_t LimitHits::admit_output(std::size_t size) {
  const std::uint64_t cap = limits_.output.value_or(UINT64_MAX);
  const std::uint64_t room = cap - std::min(cap, output_bytes_.fetch_add(size));
  return std::min<std::uint64_t>(size, room);
}

void LimitHits::note_too_much_output() {
  hit("output", "host",
      fmt::format("the task wrote over {} and was killed; raise --max-output", format_size(*limits_.output)));
}

}  // namespace mayfly
