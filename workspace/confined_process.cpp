#include "workspace/confined_process.h"

#include <unistd.h>

#include "lib/base/failpoint.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"

namespace mayfly::workspace {
namespace {

using namespace std::chrono_literals;

// mayfly-writeback gets PATH, to find git, and the tests' failpoints. Other variables may hold secrets.
std::vector<std::string> small_environment() {
  std::vector<std::string> variables;
  if (const auto path = environment_variable("PATH")) variables.push_back("PATH=" + *path);
  if (const std::string plan = take_failpoints_for_writer(); !plan.empty())
    variables.push_back(fmt::format("{}={}", failpoints_variable, plan));
  return variables;
}

struct Program {
  bool is_installed() const {
    struct stat now {};
    const auto kept = status_of(file.get());
    return !kept || (::stat(path.c_str(), &now) == 0 && now.st_ino == kept->st_ino);
  }

  std::string path;
  Fd file;  // invalid if there was none
};

const Result<Program>& first_program() {
  static const Result<Program> program = Install::find().map([](const Install& install) {
    const std::string path = install.program("mayfly-writeback");
    return Program{path, Fd(::open(path.c_str(), O_PATH | O_CLOEXEC))};
  });
  return program;
}

}  // namespace

void ConfinedProcess::keep_program() { (void)first_program(); }

Result<> ConfinedProcess::start(const Job& job, const Files& files) {
  auto [ours, theirs] = TRY(make_socket_pair());
  socket_ = std::move(ours);
  errors_ = TRY(make_memory_file("stderr"));
  const Result<Program>& program = first_program();
  if (!program) return Failure(program.error());
  Command command{
      .argv = {program->path},
      .fds = {theirs.get(), -1, errors_.get(), files.stream, files.source, files.disk, files.lock,
              files.output, job.file_index},
      .env = small_environment(),
      .new_session = true,
  };
  if (!program->is_installed()) {
    command.argv = {fmt::format("/proc/self/fd/{}", command.fds.size())};
    command.fds.push_back(program->file.get());
  }
  process_ = TRY(Process::spawn(command));
  theirs.reset();
  return send(job);
}

Error ConfinedProcess::cause_of_death(const Error& symptom) {
  const bool hung_up = symptom.errnum == EPIPE || symptom.errnum == ECONNRESET;
  const auto status = hung_up ? process_.wait(after(10s)) : Failure(symptom);
  process_ = {};
  if (!status) return symptom;
  std::string said(2048, '\0');
  said.resize(std::max<ssize_t>(::pread(errors_.get(), said.data(), said.size(), 0), 0));
  if (!trim(said).empty()) return {std::string(trim(said))};
  if (*status > 128) return {fmt::format("mayfly-writeback was killed by signal {}", *status - 128)};
  return {fmt::format("mayfly-writeback ended with status {}", *status)};
}

}  // namespace mayfly::workspace
