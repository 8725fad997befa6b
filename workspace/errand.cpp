#include "workspace/errand.h"

#include <unistd.h>

#include "base/files.h"
#include "base/unix_socket.h"

namespace mayfly {

Result<> Spool::read(const TakeBytes& take) const {
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "cannot read from the state folder"));
  std::string chunk(64 * KiB, '\0');
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) TRY(take({chunk.data(), count}));
  return {};
}

namespace workspace {

// A ticket that names no journal is never taken for a write-back's.
Result<Errand> Errand::create(const Home& home, const std::string& sandbox) {
  Errand errand;
  errand.ticket_ = TRY(Ticket::create(home, {.sandbox = sandbox}));
  errand.output_ = TRY(open_at(errand.ticket_->lock(), "output", O_RDWR | O_CREAT | O_EXCL));
  return errand;
}

Result<> Errand::start(Job job, int stream, int source, int disk) {
  TRY(remove_tree(folder()));
  TRY(make_directories(folder()));
  job.folders = {.staging = folder()};
  return process_.start(job, {stream, source, disk, ticket_->lock(), output_.get()});
}

Result<ErrandReport> Errand::await(const Result<>& started) {
  auto report = started.and_then([&] { return process_.receive<ErrandReport>(); });
  if (!report) return Failure(process_.cause_of_death(report.error()));
  // Once it is gone, nothing can change its output any more.
  process_ = {};
  if (!report->failure.message.empty()) return Failure(report->failure.error());
  return report;
}

Result<ErrandReport> Errand::run(Job job, int stream, int source, int disk) {
  return await(start(std::move(job), stream, source, disk));
}

Result<ErrandReport> Errand::run(Job job, const NextBytes& next) {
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

Spool Errand::finish(std::vector<std::string> notes) && {
  (void)remove_tree(folder());
  (void)remove_tree(spare_folder());
  return {std::move(ticket_), std::move(output_), std::move(notes)};
}

}  // namespace workspace
}  // namespace mayfly
