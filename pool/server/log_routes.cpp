// The boundary log of one sandbox, and those of many. They are streamed, so their size costs no memory.

#include <poll.h>

#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/lines.h"
#include "lib/log/log_manifests.h"
#include "lib/log/stored_logs.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"

namespace mayfly::pool {
namespace {

constexpr Duration follow_interval = std::chrono::milliseconds(100);

// Sends a client records, with those of manifests put back.
class RecordSender {
 public:
  RecordSender(Connection& client, LogManifests manifests)
      : client_(client), manifests_(std::move(manifests)) {
    client_.start_stream("application/x-ndjson");
  }

  // Reads the next part of the file, and returns its size. A line that is not yet whole waits in `lines`.
  Result<std::size_t> send_some(int file, LineSplitter& lines,
                                const std::function<bool(std::string_view)>& is_wanted) {
    const std::size_t count = TRY(read_some(file, chunk_));
    const auto take = [&](std::string_view records) {
      return waiting_.append(records).size() < chunk_.size() ? Result<>() : flush();
    };
    TRY(lines.feed({chunk_.data(), count}, [&](std::string_view line) {
      return is_wanted(line) ? manifests_.expand(line, take) : Result<>();
    }));
    return count;
  }

  Result<> flush() {
    client_.add(std::exchange(waiting_, {}));
    return client_.flush({after(std::chrono::minutes(1)), -1});
  }

  Result<> finish() {
    TRY(flush());
    client_.end_stream(Clock::now());
    return {};
  }

 private:
  Connection& client_;
  const LogManifests manifests_;
  std::string chunk_ = std::string(64 * KiB, '\0');
  std::string waiting_;
};

}  // namespace

Result<> get_log(const Call& call) {
  const bool follow = TRY(parse_switch_query(call.client.query(), "follow"));
  const auto session = follow ? call.pool.find(call.id).value_or(nullptr) : nullptr;
  const Pool::KnownLog log = TRY(call.pool.log_of(call.id, call.client.tenant()));
  const auto file = open_file(log.path, O_RDONLY);
  if (!file) return fail(ErrorKind::not_found, "{}", file.error().message);
  // Several sandboxes may append to one file.
  const std::string mark = fmt::format(R"("sandbox":"{}")", log.sandbox);
  const auto is_own = [&](std::string_view line) { return line.find(mark) != std::string_view::npos; };
  RecordSender sender(call.client, TRY(LogManifests::for_log(log.path)));
  LineSplitter lines(32 * MiB);
  for (bool may_grow = session != nullptr;;) {
    const std::size_t count = TRY(sender.send_some(file->get(), lines, is_own));
    TRY(sender.flush());
    if (count == 0 && (!may_grow || call.client.has_hung_up())) break;
    if (count == 0) may_grow = !wait_for(session->end_event(), POLLIN, after(follow_interval));
  }
  return sender.finish();
}

// A sandbox's owner begins its log with `start`. Any other log is a remote client's that shares this state
// folder.
Result<> get_logs(const Call& call) {
  const LogsQuery asked = TRY(parse_logs_query(call.client.query()));
  const Home& home = call.pool.home();
  std::vector<std::string> paths = call.tenant ? std::vector<std::string>() : stored_logs(home);
  if (call.tenant) {
    for (StoredLog& log : logs_of(home, call.tenant->name)) paths.push_back(std::move(log.path));
  }
  RecordSender sender(call.client, LogManifests(home));
  for (const auto& path : paths) {
    if (!asked.selection.may_take(path)) continue;
    const auto file = open_file(path, O_RDONLY);
    if (!file && file.error().errnum == ENOENT) continue;
    if (!file) return Failure(file.error());
    std::optional<bool> is_selected;
    const auto is_wanted = [&](std::string_view line) {
      if (!is_selected)
        is_selected =
            holds_event(line, LogEvent::start) && asked.selection.takes(parse_json(line).value_or(Json()));
      return *is_selected && (asked.has_inputs || !holds_event(line, LogEvent::file_in));
    };
    LineSplitter lines(32 * MiB);
    while (is_selected != false && TRY(sender.send_some(file->get(), lines, is_wanted)) > 0) {
    }
  }
  return sender.finish();
}

}  // namespace mayfly::pool
