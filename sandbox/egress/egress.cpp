#include "sandbox/egress/egress.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "lib/rules/outer_host.h"
#include "lib/rules/protocol.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

constexpr Duration start_timeout = 60s;
constexpr Duration stop_timeout = 20s;
constexpr std::size_t max_record = 64 * KiB;
constexpr std::size_t max_open = 8192;
constexpr std::size_t max_addresses = 16384;  // as many as a proxy gives out

// Only what steers the resolver, the trusted roots and what is closed: the rest may hold other secrets.
std::vector<std::string> proxy_environment() {
  std::vector<std::string> environment;
  for (const char* name : {"SSL_CERT_FILE", "SSL_CERT_DIR", "RES_OPTIONS", "LOCALDOMAIN",
                           closed_port_variable, closed_ranges_variable}) {
    if (const auto value = environment_variable(name))
      environment.push_back(fmt::format("{}={}", name, *value));
  }
  return environment;
}

// A signal meant for the caller's own threads must not land on this one.
template <typename Work>
std::thread start_without_signals(Work work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(work);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace

Result<std::unique_ptr<Egress>> Egress::launch(const EgressSpec& spec, const Install& install,
                                               bool had_network) {
  if (!spec.has_network() && !had_network) return nullptr;
  EgressSpec whole = spec;
  whole.outer_host = TRY(read_outer_host());
  auto egress = std::make_unique<Egress>();
  egress->addresses_ = spec.proxy_state.addresses;
  {
    auto [ours, theirs] = TRY(make_socket_pair());
    Pipe errors = TRY(make_pipe());
    TRY(set_nonblocking(errors.write_end.get()));
    egress->proxy_ = TRY(Process::spawn({.argv = {install.program("mayfly-proxy")},
                                         .fds = {theirs.get(), -1, errors.write_end.get()},
                                         .env = proxy_environment(),
                                         .new_session = true}));
    egress->socket_ = std::move(ours);
    egress->last_words_ = std::move(errors.read_end);
  }
  // If this fails, await_ready() finds out why.
  (void)send_all(egress->socket_.get(), rules::format_spec(whole), {}, after(start_timeout));
  return egress;
}

void Egress::log_to(BoundaryLog& log) {
  log_ = &log;
  pump_ = start_without_signals([this] { pump(); });
}

Result<> Egress::await_ready() {
  const auto line = read_ready_line();
  if (!line) {
    const bool our_fault = line.error().errnum == 0;
    return fail("the proxy did not start: {}", our_fault ? line.error().message : cause_of_death());
  }
  rules::Ready ready = TRY(rules::parse_ready(*line));
  if (!tap_) return fail("the proxy sent no tap");
  guest_ = {.address = guest_address,
            .prefix = link_prefix,
            .gateway = gateway_address,
            .nameserver = gateway_address,
            .ca_certificate = std::move(ready.ca_certificate),
            .environment = std::move(ready.environment)};
  confinement_ = std::move(ready.confinement);
  return {};
}

// Reads the proxy's first line, and the tap that comes with it. No record can be read along with it by
// mistake, since the proxy has nothing to record until the guest has the tap.
Result<std::string> Egress::read_ready_line() {
  const Deadline deadline = after(start_timeout);
  std::string line;
  std::vector<Fd> fds;
  std::array<char, 16 * KiB> buffer;
  while (!line.ends_with('\n')) {
    TRY(wait_for(socket_.get(), POLLIN, deadline));
    const std::size_t count = TRY(receive_with_fds(socket_.get(), buffer, fds));
    if (count == 0) return Failure(Error{.errnum = EPIPE});
    if (line.size() > rules::max_line) return fail("its answer is over {}", format_size(rules::max_line));
    line.append(buffer.data(), count);
  }
  if (!fds.empty()) tap_ = std::move(fds.front());
  return line;
}

Result<> Egress::extend_network(const std::string& rules, const Install& install) {
  Pipe errors = TRY(make_pipe());
  auto [ours, theirs] = TRY(make_socket_pair());
  Process helper =
      TRY(Process::spawn({.argv = {install.program("mayfly-proxy"), "--extend"},
                          .fds = {theirs.get(), -1, errors.write_end.get(), tap_.get(), socket_.get()},
                          .env = std::vector<std::string>(),
                          .new_session = true}));
  errors.write_end.reset();
  theirs.reset();
  const Deadline deadline = after(start_timeout);
  (void)send_all(ours.get(), rules, {}, deadline);
  if (TRY(helper.wait(deadline)) == 0) return {};
  return fail("cannot change the sandbox's network: {}",
              read_to_end(errors.read_end.get(), max_record).value_or(""));
}

Result<> Egress::change_rules(const EgressSpec& spec, const Install& install) {
  EgressSpec changed{.allow_hosts = spec.allow_hosts,
                     .synthetic_range = spec.synthetic_range,
                     .allow_urls = spec.allow_urls,
                     .deny_hosts = spec.deny_hosts};
  TRY(extend_network(rules::format_spec(changed), install));
  std::ranges::copy_if(spec.secrets, std::back_inserter(changed.secrets),
                       [](const SecretSpec& secret) { return !secret.value.empty(); });
  const std::string rules = rules::format_spec(changed);
  const Deadline deadline = after(stop_timeout);
  const bool sent = send_all(socket_.get(), rules, {}, deadline).has_value();
  std::unique_lock lock(mutex_);
  if (!sent || !answered_.wait_until(lock, deadline, [&] { return update_answer_.has_value(); })) {
    proxy_.signal(SIGKILL);
    return fail("the proxy did not take the new rules, so the sandbox has lost its network");
  }
  guest_.ca_certificate.insert(0, *std::exchange(update_answer_, std::nullopt));
  return {};
}

Result<Egress::Exported> Egress::export_state() {
  std::unique_lock lock(mutex_);
  exported_.emplace();
  has_exported_ = false;
  for (const auto& entry : guest_.environment) {
    const std::size_t equals = entry.find('=');
    exported_->proxy_state.placeholders[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  lock.unlock();
  const Deadline deadline = after(stop_timeout);
  const bool sent =
      send_all(socket_.get(), fmt::format("{}\n", rules::export_line), {}, deadline).has_value();
  lock.lock();
  const bool answered = sent && answered_.wait_until(lock, deadline, [&] { return has_exported_; });
  Exported exported = *std::exchange(exported_, std::nullopt);
  if (!answered) return fail("its proxy does not answer");
  exported.proxy_state.addresses = addresses_;
  return exported;
}

// A proxy that was taken over must not fill this process's memory, so only what was asked for is kept.
void Egress::take_exported(std::string_view event, JsonObject& fields) {
  const std::lock_guard lock(mutex_);
  if (!exported_) return;
  if (const std::string name = fields.text("name").value_or("");
      exported_->proxy_state.placeholders.contains(name))
    exported_->secrets[name] = from_hex(fields.text("value_hex").value_or("")).value_or("");
  if (event != "exported") return;
  exported_->proxy_state.authority = fields.text("authority").value_or("");
  has_exported_ = true;
  answered_.notify_all();
}

// The proxy faces the guest, so it may write only its own kinds of record, and not their time or sandbox.
void Egress::take_record(std::string_view line) {
  auto record = parse_json(line);
  if (!record || !record->is_object()) return;
  JsonObject fields(*record);
  const std::string event = fields.text("event").value_or("");
  const std::uint64_t id = fields.integer("id").value_or(0);
  open_.erase(id);
  if (event == "open" || event == "sent") {
    // Requests leave room for every connection. One that finds none is logged now, with no status, so that a
    // flood of slow requests cannot hide it.
    if (event == "sent" && open_.size() >= max_open / 2) return log_unfinished(line);
    if (open_.size() < max_open) open_.emplace(id, line);
  } else if (event == "secret" || event == "exported") {
    take_exported(event, fields);
  } else if (event == "updated") {
    const std::lock_guard lock(mutex_);
    update_answer_ = fields.text("ca_certificate").value_or("");
    answered_.notify_all();
  } else if (event == "finished") {
    finished_ = true;
    const std::uint64_t unrecorded = fields.integer("unrecorded_denials").value_or(0);
    if (unrecorded == 0) return;
    tally_.add_unrecorded(unrecorded);
    log_->record(LogEvent::connect,
                 {{"host", "*"}, {"decision", "deny"}, {"rule", "default-deny"}, {"unrecorded", unrecorded}});
  } else if (event == "dns" || event == "connect" || event == "request" || event == "secret_use") {
    if (const auto address = fields.text("address"); address && event == "dns") {
      const std::lock_guard lock(mutex_);
      if (addresses_.size() < max_addresses)
        addresses_[fields.text("host").value_or("").substr(0, 255)] = address->substr(0, 15);
    }
    for (const char* key : {"time", "sandbox", "event", "id"}) record->erase(key);
    log_->record(*log_event_named(event), *record);
    tally_.add(event, *record);
  }
}

// A request that had no answer yet, or a connection that was open when the proxy died. Only the proxy knew
// the connection's byte counts.
void Egress::log_unfinished(std::string_view announcement) {
  Json record = parse_json(announcement).value_or(Json::object());
  if (JsonObject(record).text("event") == "sent") {
    record["event"] = "request";
  } else {
    record.update(
        {{"event", "connect"}, {"bytes_out", nullptr}, {"bytes_in", nullptr}, {"error", "the proxy died"}});
  }
  take_record(dump_json(record));
}

// Nothing may leave without a record, so a log that fails takes the network down.
void Egress::pump() {
  std::string unread;
  std::array<char, 16 * KiB> buffer;
  while (!finished_ && unread.size() <= max_record && log_->status()) {
    const std::size_t count = read_some(socket_.get(), buffer).value_or(0);
    if (count == 0) break;
    unread.append(buffer.data(), count);
    const std::size_t whole = unread.rfind('\n') + 1;
    for (const auto line : split_lines(std::string_view(unread).substr(0, whole))) take_record(line);
    // Lines may have held secrets, and this memory is not freed until the sandbox ends.
    std::string(unread, whole).swap(unread);
    ::explicit_bzero(buffer.data(), count);
  }
  ::shutdown(socket_.get(), SHUT_RDWR);
  for (const auto& [id, line] : std::exchange(open_, {})) log_unfinished(line);
}

std::string Egress::cause_of_death() {
  if (const auto logged = log_ != nullptr ? log_->status() : Result<>(); !logged)
    return logged.error().message;
  const auto status = proxy_.wait(after(1s));
  if (!status) return "it stopped answering";
  std::string cause = *status > 128 ? fmt::format("it was killed by signal {} ({})", *status - 128,
                                                  ::strsignal(*status - 128))
                                    : fmt::format("it ended with status {}", *status);
  const std::string said = read_to_end(last_words_.get(), max_record, after(1s)).value_or("");
  if (!trim(said).empty()) cause += ": " + printable(trim(said).substr(0, 500));
  return cause;
}

Egress::Summary Egress::finish() {
  if (!pump_.joinable()) return summary_;
  // The socket hangs up once the proxy has said its last, and the pump still reads what is queued.
  ::shutdown(socket_.get(), SHUT_WR);
  if (!wait_for(socket_.get(), POLLHUP, after(stop_timeout))) ::shutdown(socket_.get(), SHUT_RDWR);
  pump_.join();
  summary_.notes = tally_.notes();
  if (!finished_) {
    summary_.failure = "the sandbox lost its network when the proxy died: " + cause_of_death();
    summary_.notes.push_back(summary_.failure);
  }
  tap_.reset();
  return summary_;
}

}  // namespace mayfly
