#include "sandbox/machine/machine.h"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "agent/protocol.h"
#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// The descriptors that the jailer starts with, after its standard three.
constexpr int lifeline_fd = 3;
constexpr int api_fd = 4;
constexpr int stop_fd = 5;

constexpr int jailer_failure = 125;

std::string cpu_quota(double cpus) { return fmt::format("{} 100000", std::lround(cpus * 100000)); }

std::vector<std::string> jailer_command(const Host& host, const std::string& id, const HostLimits& limits) {
  std::vector<std::string> words{host.install.program("mayfly-jailer"), "--sealed"};
  const auto add = [&](const char* flag, std::string value) {
    words.insert(words.end(), {flag, std::move(value)});
  };
  add("--id", jail_name(id));
  add("--exec-file", host.install.program("mayfly-vmm"));
  add("--uid", "auto");
  add("--gid", "auto");
  add("--chroot-base-dir", host.home.run);
  add("--lifeline-fd", std::to_string(lifeline_fd));
  add("--stop-fd", std::to_string(stop_fd));
  add("--keep-fd", std::to_string(api_fd));
  if (host.cgroup_parent) {
    add("--parent-cgroup", *host.cgroup_parent);
    add("--cgroup", fmt::format("memory.max={}", limits.memory));
    add("--cgroup", "pids.max=64");  // a thread for each of 32 vCPUs, for devices, and KVM's own
    if (host.limits_cpu) add("--cgroup", "cpu.max=" + cpu_quota(limits.cpus));
  }
  words.insert(words.end(), {"--", "--api-sock", fmt::format("fd:{}", api_fd)});
  return words;
}

}  // namespace

Result<HiddenSocket> HiddenSocket::create(const Home& home, const LiveId& owner) {
  const std::string path = passing_socket_path(home, owner.id);
  Fd listener = TRY(listen_unix(path));
  auto handle = open_file(path, O_PATH);
  ::unlink(path.c_str());
  if (!handle) return Failure(handle.error());
  return HiddenSocket{std::move(listener), *std::move(handle)};
}

Result<Fd> HiddenSocket::connect() const {
  return connect_unix(fmt::format("/proc/self/fd/{}", handle.get()));
}

Result<std::unique_ptr<Machine>> Machine::launch(const Host& host, LiveId id, const HostLimits& limits) {
  auto machine = std::make_unique<Machine>();
  machine->id_ = std::move(id);
  if (host.cgroup_parent) {
    machine->cgroup_ = fmt::format("{}{}/{}", cgroup_mount, *host.cgroup_parent, jail_name(machine->id()));
  }
  machine->limits_cpu_ = host.limits_cpu;
  machine->memory_limit_ = limits.memory;
  machine->api_ = TRY(HiddenSocket::create(host.home, machine->id_));
  machine->vsock_ = TRY(HiddenSocket::create(host.home, machine->id_));
  machine->stop_timer_ = TRY(own(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer"));
  Pipe lifeline = TRY(make_pipe());
  Pipe console = TRY(make_pipe());
  Pipe complaints = TRY(make_pipe());
  const Fd api_listener = std::move(machine->api_.listener);
  machine->jailer_ = TRY(Process::spawn({
      .argv = jailer_command(host, machine->id(), limits),
      .fds = {-1, console.write_end.get(), complaints.write_end.get(), lifeline.read_end.get(),
              api_listener.get(), machine->stop_timer_.get()},
      .env = std::vector<std::string>(),
      .new_session = true,
  }));
  machine->lifeline_ = std::move(lifeline.write_end);
  machine->complaints_ = std::move(complaints.read_end);
  machine->console_ = std::make_unique<Console>(std::move(console.read_end));
  return machine;
}

Machine::~Machine() {
  kill();
  (void)jailer_.wait(after(60s));
}

void Machine::kill() {
  const std::lock_guard lock(mutex_);
  lifeline_.reset();
}

Result<pid_t> Machine::vmm_pid(const Home& home) const {
  const std::string path = fmt::format("{}/mayfly-vmm/{}/root/mayfly-vmm.pid", home.run, jail_name(id()));
  if (const auto pid = parse_number<pid_t>(TRY(read_file(path)))) return *pid;
  return fail("{} holds no pid", path);
}

Result<> Machine::wait_for_agent() {
  constexpr auto timeout = 5min;
  if (console_->wait_until_ready(after(timeout))) return {};
  return explain({"the guest did not boot within " + format_duration(timeout), console_->last_lines(12)});
}

Result<Fd> Machine::connect_to_agent(Deadline deadline) {
  Fd socket = TRY(vsock_.connect());
  TRY(send_all(socket.get(), fmt::format("CONNECT {}\n", agent::vsock_port), {}, deadline));
  // The agent never speaks first, so nothing follows the VMM's line.
  std::string line;
  while (!line.ends_with('\n') && line.size() < 32) {
    std::array<char, 32> chunk;
    const std::size_t count = TRY(read_some(socket.get(), chunk, deadline));
    if (count == 0) break;
    line.append(chunk.data(), count);
  }
  if (!line.starts_with("OK "))
    return Failure(Error{.message = "the guest's agent does not answer", .errnum = EPIPE});
  return socket;
}

Result<> Machine::set_limits(const HostLimits& limits) {
  if (!has_cgroup()) return {};
  if (limits_cpu_) TRY(write_file(cgroup_ + "/cpu.max", cpu_quota(limits.cpus)));
  memory_limit_ = limits.memory;
  return allow_extra_memory(0);
}

Result<> Machine::set_cpu_weight(unsigned weight) {
  if (!limits_cpu_) return {};
  return write_file(cgroup_ + "/cpu.weight", std::to_string(weight));
}

Result<> Machine::allow_extra_memory(std::uint64_t bytes) {
  if (!has_cgroup()) return {};
  return write_file(cgroup_ + "/memory.max", std::to_string(memory_limit_ + bytes));
}

// Setting a timer that has expired makes it unreadable again.
Result<> Machine::run_until(Deadline deadline) {
  const std::int64_t ns = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
  const itimerspec time{.it_value = timespec_of(ns)};
  TRY(check(::timerfd_settime(stop_timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr), "cannot set a timer"));
  return {};
}

HostUsage Machine::usage() const {
  if (!has_cgroup()) return {};
  const auto read = [&](const char* file) {
    return read_file(fmt::format("{}/{}", cgroup_, file)).value_or("");
  };
  const std::string cpu = read("cpu.stat");
  HostUsage usage{.peak_memory = parse_number<std::uint64_t>(trim(read("memory.peak"))),
                  .throttled = keyed_number(cpu, "nr_throttled").value_or(0) > 0};
  if (const auto microseconds = keyed_number(cpu, "usage_usec")) usage.cpu_ms = *microseconds / 1000;
  return usage;
}

// The VMM writes whole lines. It may be hostile, so only so much is read at a time, and less is kept.
void Machine::read_complaints() {
  std::string text(64 * KiB, '\0');
  const bool has_more = wait_for(complaints_.get(), POLLIN, Clock::now()).has_value();
  text.resize(has_more ? read_some(complaints_.get(), text).value_or(0) : 0);
  for (const auto line : split_lines(text)) {
    const Json report = parse_json(line).value_or(Json::object());
    JsonObject fields(report);
    if (const auto drive = fields.text("failed_drive"); drive && !failed_drive_) {
      failed_drive_ = {*drive, static_cast<int>(fields.integer("errno", 1, 4095).value_or(EIO))};
    } else if (!drive && complaint_.size() < KiB) {
      complaint_.append(line.substr(0, KiB)).append("\n");
    }
  }
}

std::optional<DriveFailure> Machine::failed_drive() {
  const std::lock_guard lock(mutex_);
  read_complaints();
  return failed_drive_;
}

Failure Machine::explain(const Error& symptom) {
  // A socket closes a moment before the process that held it is gone.
  const bool hung_up =
      symptom.errnum == EPIPE || symptom.errnum == ECONNRESET || symptom.errnum == ECONNREFUSED;
  if (!wait_for(exit_event(), POLLIN, after(hung_up ? 10s : 100ms))) return Failure(symptom);
  console_->wait_until_closed(after(1s));
  const std::lock_guard lock(mutex_);
  const int status = jailer_.wait().value_or(jailer_failure);
  read_complaints();
  // Lines after the first are the jailer's hint.
  const std::size_t end_of_cause = std::min(complaint_.find('\n'), complaint_.size());
  std::string cause(trim(complaint_.substr(0, end_of_cause)));
  std::vector<std::string> hint;
  for (const auto line : split_lines(trim(std::string_view(complaint_).substr(end_of_cause))))
    hint.emplace_back(trim(line));
  if (cause.empty() && status == 0) cause = "the guest shut down or rebooted";
  if (cause.empty() && status == 128 + SIGKILL)
    cause = "the VMM was killed, perhaps because the host is short of memory";
  if (cause.empty()) cause = fmt::format("the VMM ended with status {}", status);
  if (const std::string lines = console_->last_lines(12); !lines.empty())
    hint.push_back("its console said:\n" + lines);
  return Failure(Error{.message = "the VM ended early: " + cause,
                       .hint = join(hint, "\n"),
                       .errnum = status == jailer_failure ? ENOEXEC : 0});
}

}  // namespace mayfly
