// Rounds of a live mount: a write-back that merges, and then a refresh.
#pragma once

#include "lib/base/failpoint.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {

inline constexpr SyncRequest last_write_back{.is_asked = false};

// Returns the write-back's notes.
inline Lines take_turn(Fixture& f) {
  const WritebackReport report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK_FALSE(report.has_deferred);
  const RefreshReport refreshed = must(f.refresh());
  CHECK(refreshed.notes == Lines{});
  CHECK_FALSE(refreshed.has_deferred);
  return report.notes;
}

// mayfly-writeback is killed at this failpoint, and another takes over.
inline void write_back_with_kill(Fixture& f, std::string_view step) {
  must(write_file(f.folder / "faults", fmt::format("kill@{}", step)));
  ::setenv(failpoints_variable, (f.folder / "faults").c_str(), 1);
  const WritebackReport report = f.write_back();
  ::unsetenv(failpoints_variable);
  CHECK(mentions(report.notes, "was interrupted"));
  CHECK(report.outcome == Writeback::complete);
}

// After one round both sides are the same, and a second round moves nothing.
inline void converge(Fixture& f, const std::string& look) {
  CHECK(take_turn(f) == Lines{});
  CHECK(f.guest(look) == f.host(look));
  const auto crossed = [&] { return f.logged("file_out").size() + f.logged("file_in").size(); };
  const std::size_t before = crossed();
  CHECK(take_turn(f) == Lines{});
  CHECK(crossed() == before);
}

}  // namespace mayfly
