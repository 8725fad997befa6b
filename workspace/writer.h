// The owner's end of one mount's write-back: it starts mayfly-writeback, and writes the log for it.
#pragma once

#include "workspace/confined_process.h"
#include "workspace/file_log.h"
#include "workspace/intent_record.h"
#include "workspace/record_store.h"
#include "workspace/review/provenance.h"

namespace mayfly::workspace {

inline constexpr std::string_view withheld_suffix = "-withheld";

// Opens the log of a sandbox that has ended, or whose owner has died. If that is gone, or was a pipe or a
// terminal, the records go to resumed.jsonl.
Result<std::unique_ptr<BoundaryLog>> reopen_log(const Home& home, const std::string& path,
                                                const std::string& sandbox);

// The folders under kept/ for one sandbox. Those that stay empty go again.
class KeptFolders {
 public:
  KeptFolders(const Home& state, const std::string& sandbox);
  KeptFolders(const KeptFolders&) = delete;
  KeptFolders& operator=(const KeptFolders&) = delete;
  ~KeptFolders();

  const Home home;
  const std::string kept;
  const std::string withheld;

 private:
  Fd in_use_;  // a shared lock on `kept`
};

// Removes what was withheld longer ago than this. What could not be applied stays. Returns the bytes freed.
std::uint64_t trim_withheld(const Home& home, Duration max_age);

// For the intent record of a new write-back to this mount. It names a new journal.
IntentFacts new_intent_facts(const Mount& mount, const std::string& sandbox, const std::string& log);

class Writer {
 public:
  struct Recording {
    BoundaryLog& log;
    OutputRecorder& recorder;
    MountRecord& record;                 // advanced here, and stored where the intent record says
    const Manifest* manifest = nullptr;  // unknown to whoever resumes
  };

  Writer(std::unique_ptr<IntentRecord> intent, const KeptFolders& kept, Recording recording);

  // Returns once the stream has been read. The descriptors are those of ConfinedProcess::Files.
  Result<Receipt> receive(Job job, int stream, int source, int disk);

  // With an objection, nothing is applied and all is kept. If mayfly-writeback dies, another takes over.
  WritebackReport finish(Answer answer);

  // For an abandoned intent record, in place of receive() and finish().
  WritebackReport resume();

 private:
  Result<> start(Job job, int stream, int source, int disk);
  Result<> start_again(Job::Task task);
  Result<WritebackReport> follow();
  WritebackReport take_over();
  Destination destination() const;
  void record_provenance(const Report& report);
  Result<> advance_record(const Report& report);
  void say_where(const Report& report, WritebackReport& result) const;

  std::unique_ptr<IntentRecord> intent_;
  Home home_;
  Mount mount_;
  Folders folders_;
  Recording recording_;
  Provenance provenance_;
  ConfinedProcess process_;
  Result<> received_;
};

// Finishes the write-backs whose processes died. Returns lines for stderr.
std::vector<std::string> finish_abandoned_write_backs(const Home& home, std::uint64_t& freed);

}  // namespace mayfly::workspace
