#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "lib/base/version.h"
#include "vmm/api.h"
#include "vmm/options.h"
#include "vmm/read_json.h"

namespace mayfly::vmm {
namespace {

// No destructor runs: other threads still use what they would destroy.
[[noreturn]] void end_process(const Ending& ending) {
  restore_terminal();
  if (!ending.message.empty()) report("mayfly-vmm", {ending.message});
  ::_exit(ending.status);
}

// As PID 1 of a namespace, the process would ignore the signals that it has no handler for.
void handle_signals() {
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    std::signal(number, [](int received) {
      restore_terminal();  // NOLINT(bugprone-signal-handler): it makes one system call
      ::_exit(128 + received);
    });
  }
  // A closed pipe or a file size limit is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::set_terminate([] { end_process({exit_failure, "out of memory, or an internal error"}); });
}

// Fills any closed standard stream and grows the descriptor table. Returns a new eventfd for the caller's
// use.
Result<Fd> prepare_descriptor_table() {
  // A closed standard stream must not become a drive, which the console would then write to.
  Fd event = TRY(make_event());
  while (event.get() <= STDERR_FILENO) {
    event.release();
    event = TRY(make_event());
  }
  // Grows the table now, by briefly using a high number. Once there are threads, each doubling of the table
  // waits for an RCU grace period.
  const Fd highest(::fcntl(event.get(), F_DUPFD_CLOEXEC, 511));
  return event;
}

Result<Fd> api_listener(const std::string& name) {
  if (!name.starts_with(descriptor_prefix)) return listen_unix(name);
  const int inherited = parse_number<int>(name.substr(descriptor_prefix.size())).value_or(-1);
  if (const auto adopted = adopt_listener(inherited); !adopted)
    return in_context("--api-sock " + name, adopted.error());
  return Fd(inherited);
}

Result<> boot_from_file(Instance& instance, const std::string& path) {
  const std::string text = decode_text_file(TRY(read_file(path)));
  const auto booted =
      read_json(text, [&instance](const Json& file) { return instance.boot_from_file(file); });
  if (!booted) return in_context(path, booted.error());
  return {};
}

// Returns only if it fails before there is a VM.
Result<> run(const Options& options) {
  EndingSlot ending(TRY(prepare_descriptor_table()));
  Instance instance(options.id, ending, options.use_seccomp);
  const auto loop = TRY(EventLoop::create());
  const auto ending_watch = TRY(loop->watch(ending.event(), EPOLLIN, [](std::uint32_t) {}));
  std::unique_ptr<HttpServer> api;
  if (options.api_socket) api = TRY(serve_api(*loop, TRY(api_listener(*options.api_socket)), instance));

  Result<> outcome = options.config_file ? boot_from_file(instance, *options.config_file) : Result<>();
  while (outcome && !ending.get()) outcome = loop->run_once(api ? api->expire() : no_deadline);
  if (!outcome) ending.set({exit_failure, outcome.error().message});
  if (!instance.has_started()) return outcome;
  instance.finish(*ending.get());
  end_process(*ending.get());
}

}  // namespace
}  // namespace mayfly::vmm

int main(int argc, char** argv) {
  using namespace mayfly;
  using namespace mayfly::vmm;
  ::mallopt(M_ARENA_MAX, 1);  // further arenas cost memory, and need system calls of their own
  handle_signals();
  const auto options = parse_options(std::span(argv, argc).subspan(std::min(argc, 1)));
  if (!options) end_process({exit_bad_usage, options.error().message});
  if (options->wants_help || options->wants_version) {
    return write_all(STDOUT_FILENO, options->wants_help ? usage : "mayfly-vmm " MAYFLY_VERSION "\n")
               ? 0
               : exit_failure;
  }
  end_process({exit_failure, run(*options).error().message});
}
