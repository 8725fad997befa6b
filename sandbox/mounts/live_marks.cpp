#include "sandbox/mounts/live_marks.h"

#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/files.h"
#include "lib/store/formats.h"
#include "sandbox/records.h"
#include "workspace/file_log.h"

namespace mayfly {
namespace {

std::string marks_folder(const Home& home) { return home.run + "/live"; }

// Fails if the log is there and cannot be written now.
Result<> end_log(const Home& home, const LiveMark& mark) {
  struct stat status {};
  if (::stat(mark.log.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const auto log = TRY(BoundaryLog::open(mark.log, mark.id));
  // The time of its last record stands in for the time of its death.
  const Duration lifetime(std::max<std::int64_t>(status.st_mtime * 1000 - mark.started_ns / 1'000'000, 0));
  // The marks of what the guest had read went with the pool.
  workspace::log_reads(*log, {"/"}, {.is_certain = false});
  record_end(*log, {.outcome = {Reason::error, failure_status},
                    .error = "its pool was killed",
                    .lifetime = lifetime,
                    .delivery = mark.delivery(home),
                    .name = mark.name,
                    .labels = mark.labels});
  return log->status();
}

}  // namespace

void LiveMark::set(const Home& home) const {
  const std::string path = fmt::format("{}/{}", marks_folder(home), id);
  const std::string bytes = stored::encode(stored::live_mark, *this);
  if (!write_file(path, bytes) && make_directories(marks_folder(home))) (void)write_file(path, bytes);
}

void LiveMark::clear(const Home& home, const std::string& id) {
  ::unlink(fmt::format("{}/{}", marks_folder(home), id).c_str());
}

Delivery LiveMark::delivery(const Home& home) const {
  if (!may_have_work) return {};
  const std::string kept = fmt::format("{}/kept/{}", home.data, id);
  if (names_in(kept).empty()) return {Writeback::lost};
  return {Writeback::lost, ChangesPlace::kept, kept};
}

std::string LiveMark::describe() const {
  return fmt::format("the sandbox {}{} died when its pool was killed{}", id,
                     name.empty() ? "" : " (" + name + ")",
                     may_have_work ? ", so any changes that had not come back are lost" : "");
}

std::vector<LiveMark> close_dead_sandboxes(const Home& home) {
  std::vector<LiveMark> dead;
  for (const auto& id : names_in(marks_folder(home))) {
    // Holding the id proves that the sandbox is dead, and keeps other processes from closing it too.
    const auto taken = LiveId::take(home, id);
    if (!taken) continue;
    const auto mark = stored::read<LiveMark>(stored::live_mark, fmt::format("{}/{}", marks_folder(home), id));
    const bool is_paused = checkpoint::Store(home).find(checkpoint::Kind::paused, id).has_value();
    const bool has_died = mark && !is_paused && last_event(mark->log, id) != "end";
    if (has_died) dead.push_back(*mark);
    if (!has_died || end_log(home, *mark)) LiveMark::clear(home, id);
  }
  return dead;
}

}  // namespace mayfly
