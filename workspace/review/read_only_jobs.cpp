#include "workspace/review/read_only_jobs.h"

#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/unix_socket.h"

namespace mayfly {

Result<> Spool::read(const TakeBytes& take) const {
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "cannot read from the state folder"));
  std::string chunk(64 * KiB, '\0');
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) TRY(take({chunk.data(), count}));
  return {};
}

namespace workspace {

// An intent record that names no journal is never taken for a write-back's.
Result<ReadOnlyJobs> ReadOnlyJobs::create(const Home& home, const std::string& sandbox) {
  ReadOnlyJobs jobs;
  jobs.intent_ = TRY(IntentRecord::create(home, {.sandbox = sandbox}));
  jobs.output_ = TRY(open_at(jobs.intent_->lock(), "output", O_RDWR | O_CREAT | O_EXCL));
  return jobs;
}

Result<> ReadOnlyJobs::start(Job job, int stream, int source, int disk) {
  TRY(remove_tree(folder()));
  TRY(make_directories(folder()));
  job.folders = {.staging = folder()};
  return process_.start(job, {stream, source, disk, intent_->lock(), output_.get()});
}

Result<JobReport> ReadOnlyJobs::await(const Result<>& started) {
  auto report = started.and_then([&] { return process_.receive<JobReport>(); });
  if (!report) return Failure(process_.cause_of_death(report.error()));
  // Once it is gone, nothing can change its output any more.
  process_ = {};
  if (!report->failure.message.empty()) return Failure(report->failure.error());
  return report;
}

Result<JobReport> ReadOnlyJobs::run(Job job, int stream, int source, int disk) {
  return await(start(std::move(job), stream, source, disk));
}

Result<JobReport> ReadOnlyJobs::run(Job job, const NextBytes& next) {
  auto [ours, theirs] = TRY(make_socket_pair());
  const Result<> started = start(std::move(job), theirs.get(), -1, -1);
  theirs.reset();
  // If it stops reading, its report says why.
  for (bool reads = started.has_value(); reads;) {
    const std::string bytes = TRY(next());
    reads = !bytes.empty() && send_all(ours.get(), bytes, {}, after(std::chrono::hours(1)));
  }
  ours.reset();
  return await(started);
}

Spool ReadOnlyJobs::finish(std::vector<std::string> notes) && {
  (void)remove_tree(folder());
  (void)remove_tree(spare_folder());
  return {std::move(intent_), std::move(output_), std::move(notes)};
}

}  // namespace workspace
}  // namespace mayfly
