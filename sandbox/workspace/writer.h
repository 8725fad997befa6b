// The owner's end of one mount's write-back: it starts mayfly-writeback, and writes the log for it.
#pragma once

#include "base/process.h"
#include "sandbox/workspace/records.h"
#include "sandbox/workspace/ticket.h"

namespace mayfly::workspace {

// The folders under kept/ for one sandbox. Those that stay empty go again.
class KeptFolders {
 public:
  KeptFolders(const Home& home, const std::string& sandbox);
  KeptFolders(const KeptFolders&) = delete;
  KeptFolders& operator=(const KeptFolders&) = delete;
  ~KeptFolders();

  const std::string kept;
  const std::string withheld;

 private:
  Fd in_use_;  // a shared lock on `kept`
};

// Removes what was withheld longer ago than this. What could not be applied stays. Returns the bytes freed.
std::uint64_t trim_withheld(const Home& home, Duration max_age);

class Writer {
 public:
  struct Recording {
    BoundaryLog& log;
    OutputRecorder& recorder;
    Progress& progress;
  };

  Writer(std::unique_ptr<Ticket> ticket, const KeptFolders& kept, Recording recording);

  // Returns once the stream has been read, with what is left of the allowance. The descriptors are
  // those of JobFiles.
  Result<Allowance> receive(Job job, int stream, int source, int disk);

  // With an objection, nothing is applied and all is kept. If mayfly-writeback dies, another takes over.
  WritebackReport finish(Answer answer);

  // For an abandoned ticket, in place of receive() and finish().
  WritebackReport resume();

 private:
  Result<> start(Job job, int stream, int source, int disk);
  Result<> start_again(Job::Task task);
  Result<WritebackReport> follow();
  WritebackReport take_over();
  Error cause_of_death(const Error& symptom);

  std::unique_ptr<Ticket> ticket_;
  Mount mount_;
  Folders folders_;
  Recording recording_;
  Fd socket_;
  Fd last_words_;
  Process process_;
  Result<> received_;
};

// Finishes the write-backs whose processes died. Returns lines for stderr.
std::vector<std::string> finish_abandoned_write_backs(const Home& home, std::uint64_t& freed);

}  // namespace mayfly::workspace
