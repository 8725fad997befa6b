// The owner's end of the jobs in which mayfly-writeback changes nothing but a folder of its own.
#pragma once

#include "workspace/confined_process.h"
#include "workspace/intent_record.h"

namespace mayfly::workspace {

// Runs jobs one after another, which all add to one output. If the owner is killed, the next run or
// `mayfly gc` removes what they left.
class ReadOnlyJobs {
 public:
  static Result<ReadOnlyJobs> create(const Home& home, const std::string& sandbox);

  // The descriptors are those of ConfinedProcess::Files, and may be -1.
  Result<JobReport> run(Job job, int stream, int source = -1, int disk = -1);

  // The same, with these bytes as the stream.
  Result<JobReport> run(Job job, const NextBytes& next);

  // The staging folder of the last job. The next job removes it.
  std::string folder() const { return intent_->staging_path(); }

  // A place for the owner's own files, which no job can reach unless it is given as the source.
  std::string spare_folder() const { return folder() + "-spare"; }

  Spool finish(std::vector<std::string> notes) &&;

 private:
  Result<> start(Job job, int stream, int source, int disk);
  Result<JobReport> await(const Result<>& started);

  std::shared_ptr<IntentRecord> intent_;
  Fd output_;
  ConfinedProcess process_;
};

}  // namespace mayfly::workspace
