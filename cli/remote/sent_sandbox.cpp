// A sandbox behind a gateway whose mounts this machine has sent. Its workspace is here, so the changes meet
// the same guards and the same record as in a local pool, and the server only carries their bytes.

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "cli/remote/gateway_transport.h"
#include "cli/remote/sandbox_client.h"
#include "cli/remote/sent_folder.h"
#include "lib/api/answers.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/lines.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly::cli {
namespace {

template <typename T>
bool is_missing(const Result<T>& result) {
  return !result && result.error().kind == ErrorKind::not_found;
}

// Empty if the server has none.
Result<std::optional<ChangesHeader>> fetch_header(const PoolClient& pool, const std::string& sandbox,
                                                  const WaitLimit& limit) {
  auto answer = pool.call(api::inspect_changes(sandbox), "", limit);
  if (is_missing(answer)) return std::nullopt;
  return TRY(ChangesHeader::parse(TRY(std::move(answer))));
}

// The server's answer, with what this machine has made of the changes.
Result<Json> with_report(Json answer, const WritebackReport& report) {
  report.write_to(answer);
  if (!answer.contains("notes")) answer["notes"] = Json::array();
  for (const auto& note : report.notes) answer["notes"].push_back(note);
  if (!report.is_success() && answer.contains("exit_code")) answer["exit_code"] = failure_status;
  return Result<Json>(tl::in_place, std::move(answer));
}

// For a sandbox that has ended without storing its last changes.
WritebackReport report_death(const ChangesHeader& header) {
  const Duration age =
      std::chrono::floor<std::chrono::seconds>(std::chrono::nanoseconds(unix_time_ns() - header.taken_ns));
  return {{Writeback::lost},
          {header.has_streams ? fmt::format("the sandbox died before its last changes were taken. What has "
                                            "come back is from {} ago, and all that it did later is lost",
                                            format_duration(age))
                              : "the sandbox died before any of its changes were taken, so they are lost"}};
}

class SentSandbox final : public SandboxClient {
 public:
  enum class State { live, paused, ended };

  SentSandbox(const PoolClient& pool, const std::string& id, const WaitLimit& limit, Home home,
              SentFolder folder, State state)
      : SandboxClient(pool, id, limit), home_(std::move(home)), folder_(std::move(folder)), state_(state) {}

  // Fails with ErrorKind::not_found if there is nothing of the sandbox to fetch or to forget.
  Result<> open(bool has_parent, std::optional<bool> is_live) {
    turn_ = TRY(folder_.take_turn(sandbox_));
    const auto header = TRY(fetch_header(pool_, sandbox_, limit_));
    std::vector<workspace::Generation> lineage{{sandbox_}};
    if (header) lineage = header->history.lineage;
    // A copy may have been made by another client, and the first sandbox's client may have been killed.
    const auto known = TRY(folder_.settings(sandbox_));
    // Another command may have just fetched its changes, or another server or tenant may have had it.
    if (!header && (!known || !folder_.was_sent_to(pool_)) && has_ended())
      return fail(ErrorKind::not_found, "it is gone");
    settings_ = known.value_or(has_parent || lineage.size() > 1 ? SentSettings{.is_copy = true}
                                                                : folder_.base().first);
    settings_.discard |= header && header->discards;
    if (known && !exists(settings_.log)) settings_.log.clear();
    // A resume may have changed this, and once the sandbox has ended the server no longer tells.
    const bool was_live = std::exchange(settings_.live, is_live.value_or(settings_.live));
    if (!known || settings_.log.empty() || was_live != settings_.live)
      TRY(folder_.store(sandbox_, settings_));
    log_ = TRY(BoundaryLog::open(settings_.log, sandbox_));
    workspace_ = TRY(folder_.open_workspace(settings_, std::move(lineage)));
    return {};
  }

  Result<Json> sync(bool merges) override {
    merges_ = merges;
    if (state_ == State::paused) return sync_paused();
    if (state_ == State::live) {
      GatewayTransport transport(setup(), std::nullopt);
      auto report = write_back(transport, true, false);
      if (transport.has_guest_failed()) report = WritebackReport{{Writeback::lost}, {report.error().message}};
      if (report) report->tell_of_deferred();
      if (report && report->obstacle != Obstacle::none) report->notes.emplace_back(still_in_sandbox);
      if (!is_missing(report) || !has_ended()) return with_report({}, TRY(std::move(report)));
    }
    return finish({}, true);
  }

  Result<Json> refresh(const RefreshRequest& request) override {
    GatewayTransport transport(setup(), std::nullopt);
    return Result<Json>(tl::in_place, TRY(workspace_->refresh(request, transport, *log_)).describe());
  }

  // Between rounds, other commands take their turn.
  Result<RoundReport> catch_up(Occasion occasion, bool is_heard) override {
    const Fd turn = turn_ ? std::move(turn_) : TRY(folder_.take_turn(sandbox_));
    const auto known = TRY(folder_.settings(sandbox_));
    if (!known) return fail(ErrorKind::not_found, "the sandbox {} has ended", sandbox_);
    settings_ = *known;
    GatewayTransport transport(setup(), std::nullopt);
    auto report = workspace_->catch_up(transport, *log_, occasion, settings_.rounds);
    if (!is_heard) settings_.rounds.said = known->rounds.said;
    if (settings_.rounds != known->rounds) TRY(folder_.store(sandbox_, settings_));
    return report;
  }

  Result<> diff(const DiffRequest& request, const api::Request::TakeNote& take_note,
                const TakeBytes& take) override {
    auto stored = state_ == State::ended ? TRY(fetch_header(pool_, sandbox_, limit_)) : std::nullopt;
    if (stored && !stored->has_streams) stored.reset();
    GatewayTransport transport(setup(), std::move(stored));
    const Spool patch = TRY(workspace_->diff(request, transport, *log_));
    for (const auto& note : patch.notes) take_note(note);
    return patch.read(take);
  }

  Result<Json> pause(const std::string& body) override {
    Json paused = TRY(call(api::pause_sandbox(sandbox_), body));
    if (Delivery::in(paused).place != ChangesPlace::on_server)
      return Result<Json>(tl::in_place, std::move(paused));
    return with_report(std::move(paused), fetch_from_pause(false));
  }

  // The changes come while the sandbox still lives, so that it can stay if they cannot be made safe here.
  Result<Json> remove(bool abandons) override {
    if (abandons) return abandon();
    if (state_ == State::live) {
      GatewayTransport transport(setup(), std::nullopt, true);
      auto report = write_back(transport, false);
      if (report && report->obstacle != Obstacle::none) return report->refuse_to_end(sandbox_);
      if (report && transport.header()) applied_.emplace(transport.header()->history.serial, *report);
      if (!report && !transport.has_guest_failed() && !(is_missing(report) && has_ended()))
        return is_disk_fault(report.error())
                   ? WritebackReport::of_failure("cannot take them", report.error()).refuse_to_end(sandbox_)
                   : Failure(report.error());
    }
    auto end = call(api::destroy_sandbox(sandbox_));
    return finish(is_missing(end) ? Json() : TRY(std::move(end)), false);
  }

  Result<Json> collect(Json end) override { return finish(std::move(end), false); }

 private:
  GatewayTransport::Setup setup() const {
    return {pool_, limit_, home_, sandbox_, workspace_->disks(), folder_.base().max_bytes};
  }

  bool may_have_work() const {
    return !settings_.discard && std::ranges::any_of(workspace_->disks(), &MountDisk::writable);
  }

  bool has_ended() const {
    const auto known = api::read<api::SandboxInfo>(call(api::inspect_sandbox(sandbox_)));
    return is_missing(known) || (known && known->state == "ending");
  }

  Result<WritebackReport> write_back(GatewayTransport& transport, bool is_asked, bool is_last = true) {
    return workspace_->write_back(transport, *log_,
                                  {.is_asked = is_asked, .merges = merges_, .is_last = is_last});
  }

  // Delivers the changes that wait on the server. If it cannot, they go on waiting, and the report has an
  // obstacle.
  WritebackReport fetch(const Result<std::optional<ChangesHeader>>& header, bool is_asked) {
    auto report = header.and_then([&](const std::optional<ChangesHeader>& stored) -> Result<WritebackReport> {
      if (!stored) return fail("the server has no changes of the sandbox {}", sandbox_);
      if (applied_ && applied_->first == stored->history.serial) return applied_->second;
      GatewayTransport transport(setup(), stored);
      return stored->has_streams ? write_back(transport, is_asked) : WritebackReport();
    });
    if (report && report->obstacle <= Obstacle::lasting) {
      report->obstacle = Obstacle::none;
      return *report;
    }
    Words notes = report ? report->notes : Words{report.error().message};
    notes.push_back(how_to_fetch(sandbox_));
    return {{Writeback::waiting, ChangesPlace::on_server}, std::move(notes), Obstacle::interruption};
  }

  WritebackReport fetch_from_pause(bool is_asked) {
    const auto header = fetch_header(pool_, sandbox_, limit_);
    WritebackReport report = fetch(header, is_asked);
    if (report.obstacle != Obstacle::none) return report;
    settings_.fetched = (*header)->history.serial;
    (void)folder_.store(sandbox_, settings_);
    return report;
  }

  // A sync of a paused sandbox is refused, unless it completes the pause.
  Result<Json> sync_paused() {
    const auto header = TRY(fetch_header(pool_, sandbox_, limit_));
    if (!header || settings_.fetched == header->history.serial) return SandboxClient::sync();
    return with_report({}, fetch_from_pause(true));
  }

  // `end` is the server's record of the sandbox's end, or null if that was earlier.
  Result<Json> finish(Json end, bool is_asked) {
    const auto header = fetch_header(pool_, sandbox_, limit_);
    WritebackReport report;
    if (!may_have_work()) {
      GatewayTransport unused(setup(), std::nullopt);
      report = TRY(write_back(unused, is_asked));
    } else if (header && !*header && Delivery::in(end).place == ChangesPlace::discarded) {
      report = {Delivery::in(end)};
    } else if (header && !*header) {
      // The server may only seem to have nothing, as while one replica is down. So nothing is forgotten here.
      return with_report(
          std::move(end),
          {{Writeback::lost},
           {fmt::format(
               "the server has neither the sandbox {0} nor its changes; `mayfly rm --abandon {0}` forgets it",
               sandbox_)}});
    } else {
      report = fetch(header, is_asked);
      if (report.obstacle != Obstacle::none) return with_report(std::move(end), report);
      if (!(*header)->is_last) report.add(report_death(**header));
      report.add({{}, workspace_->name_left_behind(*log_)});
    }
    forget(report, header.value_or(std::nullopt));
    return with_report(std::move(end), report);
  }

  Result<Json> abandon() {
    auto end = call(api::destroy_sandbox(sandbox_).with("abandon", true));
    if (!end && !is_missing(end)) return end;
    WritebackReport report{Delivery::in(end.value_or(Json()))};
    if (may_have_work()) report = {{Writeback::lost, ChangesPlace::discarded}};
    if (may_have_work() && !end)
      report.notes.emplace_back("any changes that waited on the server are dropped");
    forget(report, std::nullopt);
    return with_report(end.value_or(Json()), report);
  }

  // The server's records go behind those of the files. Only this machine knows how the changes ended, so that
  // goes into the last record.
  Result<> take_servers_log(const WritebackReport& report) const {
    const Fd file = TRY(open_file(settings_.log, O_WRONLY | O_APPEND));
    std::string last;
    LineSplitter lines(32 * MiB);
    TRY(TRY(pool_.open(api::get_log(sandbox_))).receive([&](std::string_view bytes) -> Result<> {
      std::string whole;
      TRY(lines.feed(bytes, [&](std::string_view line) {
        whole += std::exchange(last, std::string(line) + "\n");
        return Result<>();
      }));
      return write_all(file.get(), whole);
    }));
    Json end = parse_json(last).value_or(Json());
    if (field_text(end, "event") != "end") return write_all(file.get(), last);
    end = TRY(with_report(std::move(end), {{report.outcome, report.place, report.folder}}));
    for (const char* key : {"time", "sandbox", "event", "notes"}) end.erase(key);
    log_->record(LogEvent::end, end);
    return {};
  }

  // If this is cut short, what remains on the server is only applied again, to no effect.
  void forget(const WritebackReport& report, const std::optional<ChangesHeader>& header) {
    (void)take_servers_log(report);
    folder_.forget_settings(sandbox_);
    const bool is_dropped = pool_.call(api::drop_changes(sandbox_)).has_value();
    // A checkpoint's copies need the records, and the header tells whether there was ever one.
    if (is_dropped && header && header->is_last && header->history.lineage.back().saves == 0)
      folder_.forget_records(sandbox_);
    std::move(folder_).remove_if_unused(pool_);
  }

  const Home home_;
  SentFolder folder_;
  const State state_;
  Fd turn_;
  bool merges_ = false;
  SentSettings settings_;
  std::unique_ptr<BoundaryLog> log_;
  std::unique_ptr<Workspace> workspace_;
  std::optional<std::pair<std::uint64_t, WritebackReport>> applied_;  // by remove(), and with this serial
};

}  // namespace

Result<std::unique_ptr<SandboxClient>> open_sent_sandbox(const PoolClient& pool, const std::string& sandbox,
                                                         const WaitLimit& limit) {
  using State = SentSandbox::State;
  Home home = TRY(Home::open());
  auto described = pool.call(api::inspect_sandbox(sandbox), "", limit);
  const bool has_ended = is_missing(described);
  if (has_ended) described = pool.call(api::inspect_changes(sandbox), "", limit);
  const Json known = is_missing(described) ? Json{{"sandbox", sandbox}} : TRY(std::move(described));
  const std::string id = field_text(known, has_ended ? "sandbox" : "id");
  std::string key = sent_key_in(known);
  if (key.empty() && has_ended) key = SentFolder::sandboxes(home)[id];
  auto folder = SentFolder::open(home, key);
  if (!is_sandbox_id(id) || is_missing(folder)) return nullptr;

  const State state = has_ended                                ? State::ended
                      : field_text(known, "state") == "paused" ? State::paused
                                                               : State::live;
  auto self = std::make_unique<SentSandbox>(pool, id, limit, std::move(home), TRY(std::move(folder)), state);
  auto opened = self->open(!field_text(known, "parent").empty(),
                           state == State::live ? std::optional(known.contains("live")) : std::nullopt);
  if (is_missing(opened)) return nullptr;
  TRY(std::move(opened));
  return self;
}

}  // namespace mayfly::cli
