// mayfly-writeback: the only reader of a guest's changes. One runs for each writable mount, for as long as
// its write-back takes, and one for each diff, refresh and tar. workspace/messages.h tells how it
// talks to its owner.
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/version.h"
#include "writeback/confinement.h"
#include "writeback/ignored.h"
#include "writeback/read_only_jobs.h"
#include "writeback/write_back.h"

namespace mayfly::writeback {
namespace {

constexpr int owner_socket = STDIN_FILENO;

constexpr std::string_view usage =
    "Usage: mayfly-writeback [--version]\n\n"
    "Checks a task's changes to a mount, and applies them. `mayfly run -v HOST:GUEST:rw` starts it.\n"
    "Its standard input is a Unix socket to the process that owns the sandbox.\n\n"
    "Examples:\n"
    "  mayfly run -v .:/work:rw -w /work -- make\n";

bool has_type(int fd, mode_t type) {
  Status status{};
  return ::fstat(fd, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

template <typename Message>
Result<Answer> ask_owner(const Message& message) {
  TRY(send_message(owner_socket, message));
  return receive_message<Answer>(owner_socket);
}

// The memory limit: enough for the largest stream allowed, plus the mount's manifest and earlier changes.
std::uint64_t memory_for(const Job& job, const FileIndex& other_files) {
  return 2 * GiB + 16 * (job.manifest.size() + other_files.bytes() + job.fresh_manifest.size()) +
         job.progress.nodes.size() * 2 * KiB;
}

Result<JobReport> run_read_only_job(const Job& job, JobFiles files) {
  const std::string& folder = job.folders.staging;
  Fd opened = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  Staging staging({folder, std::move(opened)}, job.allowance);
  PackedMount packed{job.mount, Filter(job.mount, job.exclude, job.include), std::move(files.source),
                     std::move(files.disk)};
  packed.other_files = std::move(files.other_files);
  if (!job.manifest.empty()) packed.manifest = TRY(decode_manifest(job.manifest));
  const JobInputs inputs{job, packed, staging, files.stream.get(), output_fd};
  if (job.task == Job::Task::diff) return make_diff(inputs);
  if (job.task == Job::Task::refresh) return make_refresh(inputs);
  if (job.task == Job::Task::find_ignored) return find_ignored(inputs);
  if (job.task == Job::Task::tar_whole || job.task == Job::Task::tar_filtered) return make_tar(inputs);
  return unpack_tar(inputs);
}

Result<> serve() {
  Job job = TRY(receive_message<Job>(owner_socket));
  FileIndex index = TRY(FileIndex::open(file_index_fd));
  JobFiles files{Fd(stream_fd), has_type(source_fd, S_IFDIR) ? Fd(source_fd) : Fd(), Fd(disk_fd),
                 std::move(index)};
  const std::uint64_t memory = memory_for(job, files.other_files);
  const Folders& folders = job.folders;
  if (job.is_read_only()) {
    const confine::Reach reach =
        TRY(confine_to(files.source.get(), confine::Access::read, {folders.staging}, memory));
    auto report = run_read_only_job(job, std::move(files));
    if (!report) report = JobReport{.failure = Refusal::of(report.error())};
    return send_message(owner_socket, *report);
  }
  std::vector<std::string> writable{folders.staging, folders.kept, folders.withheld};
  if (!folders.review.empty()) writable.push_back(folders.review);
  const auto access = folders.review.empty() ? confine::Access::write : confine::Access::read;
  const confine::Reach reach = TRY(confine_to(files.source.get(), access, writable, memory));
  return run_write_back(std::move(job), std::move(files),
                        {ask_owner<Receipt>, ask_owner<Changes>, ask_owner<Report>});
}

int run(std::span<char*> arguments) {
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--version") return write_all(STDOUT_FILENO, "mayfly-writeback " MAYFLY_VERSION "\n") ? 0 : 1;
  if (first == "--help" || first == "-h") return write_all(STDOUT_FILENO, usage) ? 0 : 1;
  if (!arguments.empty() || !has_type(owner_socket, S_IFSOCK)) {
    (void)write_all(STDERR_FILENO, usage);
    return 2;
  }
  // A closed pipe or a file size limit is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::set_new_handler([] {
    (void)write_all(STDERR_FILENO, "mayfly-writeback reached its memory limit");
    ::_exit(1);
  });
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);

  const auto served = serve();
  if (!served) (void)write_all(STDERR_FILENO, served.error().message);
  // A sanitizer's search for leaks at exit needs more than the confinement allows.
  ::_exit(served ? 0 : 1);
}

}  // namespace
}  // namespace mayfly::writeback

int main(int argc, char** argv) { return mayfly::writeback::run({argv + std::min(argc, 1), argv + argc}); }
