#include "cli/remote/secret_renewal.h"

#include <unistd.h>

#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/port_forwards.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/error_kind.h"
#include "lib/base/process.h"
#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration max_age = 5min;
// A task can have its secret refused at will, so this bounds how often it makes the text run.
constexpr Duration min_age = 2s;
constexpr Duration retry_interval = 5s;
constexpr int max_tries = 60;
constexpr Duration fetch_timeout = 2min;
constexpr std::size_t max_output = 64 * KiB;

// It starts in the home folder. In a project's, a task could have changed what a relative path names.
Result<std::string> output_of(const std::string& text) {
  Pipe output = TRY(make_pipe());
  TRY(set_nonblocking(output.read_end.get()));
  Process shell = TRY(Process::spawn({.argv = {"/bin/sh", "-c", "cd || exit\n" + text},
                                      .fds = {-1, output.write_end.get(), STDERR_FILENO}}));
  output.write_end.reset();
  const Deadline deadline = after(fetch_timeout);
  const std::string value(trim(TRY(read_to_end(output.read_end.get(), max_output, deadline))));
  if (const int status = TRY(shell.wait(deadline)); status != 0) return fail("its status is {}", status);
  if (value.empty()) return fail("it printed nothing");
  if (value.find('\n') != std::string::npos)
    return with_hint(fail("it printed more than one line"),
                     "end it with `| head -1` if the first is the value");
  return value;
}

class Renewal {
 public:
  Renewal(PoolClient pool, std::string sandbox, Words sources)
      : pool_(std::move(pool)), sandbox_(std::move(sandbox)), sources_(std::move(sources)) {}

  // A log's stream ends at a pause, and with its connection. The sandbox may go on after either.
  void run(int stop_event) {
    for (int failures = 0; failures < max_tries;) {
      const auto sandbox = api::read<api::SandboxInfo>(pool_.call(api::inspect_sandbox(sandbox_)));
      if (!sandbox && sandbox.error().kind == ErrorKind::not_found) return;
      failures = sandbox ? 0 : failures + 1;
      if (sandbox && sandbox->state != "paused") (void)follow_log(stop_event);
      if (wait_for(-1, 0, {after(retry_interval), stop_event}).error().errnum == ECANCELED) return;
    }
  }

 private:
  Result<> follow_log(int stop_event) {
    api::Request log = TRY(pool_.open(api::get_log(sandbox_).with("follow", true)));
    for (;;) {
      if (Clock::now() >= due_) renew();
      const auto record = log.read_line({due_, stop_event});
      if (!record && record.error().errnum == ETIMEDOUT) continue;
      if (!record || record->is_null()) return {};
      if (field_text(*record, "decision") == "refused" &&
          std::ranges::count(sources_, field_text(*record, "name"), variable_name) > 0)
        due_ = std::min(due_, renewed_ + min_age);
    }
  }

  void renew() {
    const auto sent = fetch_secrets(sources_).and_then([&](auto values) {
      return pool_.call(api::update_sandbox(sandbox_), encode_body(api::Update{.secret_values = values}));
    });
    if (!sent && !has_failed_)
      tell_user("the sandbox keeps its secrets' old values: " + sent.error().message);
    has_failed_ = !sent;
    renewed_ = Clock::now();
    due_ = renewed_ + (sent ? max_age : max_age / 10);
  }

  PoolClient pool_;
  std::string sandbox_;
  Words sources_;
  Deadline renewed_ = Clock::now();
  Deadline due_ = renewed_ + max_age;
  bool has_failed_ = false;
};

}  // namespace

Result<std::map<std::string, std::string>> fetch_secrets(const Words& sources) {
  std::map<std::string, std::string> values;
  for (const auto& source : sources) {
    const std::string name = variable_name(source);
    const auto value = output_of(source.substr(name.size() + 1));
    if (!value) return in_context("--secret-from " + name, value.error());
    values[name] = *value;
  }
  return values;
}

Result<std::jthread> renew_secrets(const PoolClient& pool, const std::string& sandbox, const Words& sources) {
  if (sources.empty()) return std::jthread();
  // The thread inherits this mask, so signals stay with the caller's thread.
  const Signals held = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH}));
  return std::jthread([renewal = Renewal(pool, sandbox, sources),
                       event = TRY(make_event())](const std::stop_token& stop) mutable {
    const std::stop_callback on_stop(stop, [&] { signal_event(event.get()); });
    renewal.run(event.get());
  });
}

Result<> leave_renewing(const PoolClient& pool, const std::string& sandbox, const Words& sources) {
  if (sources.empty() || !TRY(continue_in_background("--secret-from"))) return {};
  // Such as the listeners of forwarded ports.
  ::close_range(STDERR_FILENO + 1, UINT32_MAX, 0);
  Renewal(pool, sandbox, sources).run(-1);
  ::_exit(0);
}

}  // namespace mayfly::cli
