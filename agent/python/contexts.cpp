#include "agent/python/contexts.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "lib/base/unix_socket.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

constexpr const char* kernel_source =
#include "agent/kernel_source.inc"
    ;

// A cell that its host has given up on is interrupted once a second, this many times, and then killed.
constexpr int max_interrupts = 10;

// One Python process, and all that it starts.
class Interpreter {
 public:
  explicit Interpreter(int tasks) : cgroup_(tasks) {}

  ~Interpreter() {
    kill();
    if (reaper_.joinable()) reaper_.join();
  }

  // It shares the first cell's output, so that a failure to start is seen. If Python cannot be run, returns
  // why.
  Result<std::optional<Exit>> start(Exec exec, const User& user, const Stdio& cell) {
    auto [ours, theirs] = TRY(make_socket_pair());
    control_ = std::move(ours);
    env_ = exec.env;
    user_ = user;
    exec.argv.insert(exec.argv.end(), {"-c", kernel_source});
    Fd out = TRY(duplicate(cell[1].get()));
    Fd err = TRY(duplicate(cell[2].get()));
    const Stdio stdio{std::move(theirs), std::move(out), std::move(err)};
    std::promise<Result<>> started;
    std::future<Result<>> outcome = started.get_future();
    reaper_ = std::thread([&, started = std::move(started)]() mutable {
      const auto launched = start_process(exec, user, cgroup_.get(), stdio, process_);
      started.set_value(launched);
      if (launched && !process_.not_run) reap();
    });
    TRY(outcome.get());
    return process_.not_run;
  }

  // Readable once a cell has ended, or the interpreter has.
  int event() const { return control_.get(); }
  pid_t pid() const { return process_.pid; }
  bool runs_as(const User& user) const { return user.uid == user_.uid && user.gid == user_.gid; }
  void kill() const { (void)empty_cgroup(cgroup_.get()); }

  // If the interpreter has died, finish_cell() will say so.
  void begin_cell(const Exec& exec, const Stdio& stdio, const Fd& results) {
    // The sandbox's variables may have changed since the last cell, as they do in a copy.
    std::vector<std::string> changed = exec.env;
    std::erase_if(changed, [&](const std::string& entry) { return std::ranges::count(env_, entry) > 0; });
    env_ = exec.env;
    const std::string variables = encode(changed) + encode(exec.cell->env);
    (void)send_all(control_.get(), encode(variables),
                   std::array{stdio[0].get(), stdio[1].get(), stdio[2].get(), results.get()});
  }

  // Call it once event() is readable. The complaint is set if the interpreter has ended.
  Exit finish_cell() {
    std::array<char, 1> status{};
    if (read_exact(control_.get(), status)) return {static_cast<std::uint8_t>(status[0])};
    kill();
    reaper_.join();
    Exit end = exit_of(wait_status_);
    end.complaint = fmt::format("Python ended with status {}, and its variables are gone", end.status);
    return end;
  }

 private:
  // A forked child may hold the other end of the socket, so the interpreter's death alone would not close it.
  void reap() {
    TEMP_FAILURE_RETRY(::waitpid(process_.pid, &wait_status_, 0));
    ::shutdown(control_.get(), SHUT_RDWR);
  }

  CommandCgroup cgroup_;
  std::vector<std::string> env_;
  User user_;
  Fd control_;
  Task process_;
  int wait_status_ = 0;
  std::thread reaper_;
};

void interrupt_until_done(Interpreter& python) {
  for (int count = 0; count < max_interrupts; ++count) {
    ::kill(-python.pid(), SIGINT);
    if (wait_for(python.event(), POLLIN, after(1s))) return;
  }
  python.kill();
}

}  // namespace

struct PythonContexts::Context {
  Result<Exit> run(const RelayRequest& request, const User& user, Task& task, Relay& relay);

  std::mutex turn;                      // held for a whole cell
  std::shared_ptr<Interpreter> python;  // changed only under both `turn` and `change`
  std::mutex change;
  std::string untold;  // how the last interpreter ended, if no cell's host has heard of it

  void replace(std::shared_ptr<Interpreter> other) {
    const std::lock_guard lock(change);
    python = std::move(other);
  }
};

Result<Exit> PythonContexts::Context::run(const RelayRequest& request, const User& user, Task& task,
                                          Relay& relay) {
  const std::lock_guard lock(turn);
  // The host may have given up while this cell waited for its turn.
  if (wait_for(request.socket, POLLRDHUP, Clock::now())) return Exit{128 + SIGINT};
  if (python && wait_for(python->event(), POLLIN, Clock::now())) {
    untold = python->finish_cell().complaint;
    replace(nullptr);
  }
  if (python && !python->runs_as(user)) {
    return Exit{Exit::cannot_run, false,
                "this context runs as another user; name that user, pick another --context, or --reset it"};
  }
  {
    const Stdio stdio = TRY(open_streams(request.exec, user, task));
    Pipe results = TRY(make_pipe());
    task.results = std::move(results.read_end);
    TRY(set_nonblocking(task.results.get()));
    if (!python) {
      auto fresh = std::make_shared<Interpreter>(request.tasks);
      if (const auto not_run = TRY(fresh->start(request.exec, user, stdio))) return *not_run;
      replace(std::move(fresh));
    }
    task.pid = python->pid();
    task.exit_event = TRY(duplicate(python->event()));
    python->begin_cell(request.exec, stdio, results.write_end);
  }

  const auto relayed = relay.run();
  if (!relayed) {
    // No one reads these any more, and a cell that waited on one could not end.
    task = Task();
    interrupt_until_done(*python);
  }
  Exit end = python->finish_cell();
  if (!end.complaint.empty()) replace(nullptr);
  if (!relayed && !end.complaint.empty()) untold = end.complaint;
  TRY(relayed);
  if (end.complaint.empty() && !untold.empty()) end.complaint = "before this cell, " + untold;
  untold.clear();
  return end;
}

Result<> PythonContexts::run_cell(const RelayRequest& request, const User& user) {
  const std::string& name = request.exec.cell->context;
  std::unique_lock lock(mutex_);
  // The host refuses this first, with a better error.
  if (!contexts_.contains(name) && contexts_.size() >= max_contexts)
    return fail("there are too many contexts");
  const auto context = contexts_.try_emplace(name, std::make_shared<Context>()).first->second;
  lock.unlock();

  Task task;
  Relay relay(request, task, -1);
  TRY(relay.finish(TRY(context->run(request, user, task, relay))));
  relay.outlast_children();
  return {};
}

Result<> PythonContexts::list(int socket) {
  std::string frames;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, context] : contexts_) frames += make_frame(Kind::entry, name);
  }
  return write_all(socket, frames + make_frame(Kind::done));
}

Result<> PythonContexts::drop(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto dropped = contexts_.extract(name);
  lock.unlock();
  if (!dropped)
    return Failure(Error{.message = fmt::format("there is no context '{}'", name), .errnum = ENOENT});
  const std::lock_guard unchanged(dropped.mapped()->change);
  if (dropped.mapped()->python) dropped.mapped()->python->kill();
  return {};
}

}  // namespace mayfly::agent
