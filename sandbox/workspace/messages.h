// What a sandbox's owner and mayfly-writeback say to each other, and the plan that outlives them both.
//
//   owner                     mayfly-writeback
//   Job                 →     reads the stream
//                       ←     Allowance, as the stream left it (not when it resumes)
//   Answer: any doubt   →     judges the changes, saves the Plan, and fills the journal
//                       ←     Changes that it is about to make
//   Answer: if logged   →     makes them, and keeps the rest aside
//                       ←     Report
//   Answer              →     removes the journal
#pragma once

#include "sandbox/workspace/guards.h"
#include "sandbox/workspace/transaction.h"

namespace mayfly::workspace {

// The descriptors that mayfly-writeback starts with. Its standard input is the socket to its owner.
inline constexpr int stream_fd = 3;
inline constexpr int source_fd = 4;
inline constexpr int disk_fd = 5;

// The folders that mayfly-writeback may change, beside the source. They all exist.
struct Folders {
  std::string staging;
  std::string review;    // if not empty, changes go here and the source stays as it is
  std::string kept;      // for changes that could not be applied
  std::string withheld;  // for those that the guards held back
  void fields(auto& visit) { visit(staging, review, kept, withheld); }
};

struct Job {
  // `resume` and `sweep` take over from an interrupted job, and use only `mount`, `folders` and `journal`.
  enum class Task : std::uint8_t { write_back, resume, sweep };

  Task task = Task::write_back;
  Mount mount;
  Folders folders;
  std::string journal;  // the name of its own folder in the source, or in the review folder

  std::vector<std::string> exclude;
  std::vector<std::string> include;
  std::string manifest;  // encoded
  Progress progress;
  Uploads uploads;
  ProtectedPaths protected_paths;
  Allowance allowance;
  std::int64_t stream_milliseconds = 0;
  void fields(auto& visit) {
    visit(task, mount, folders, journal, exclude, include, manifest, progress, uploads, protected_paths,
          allowance, stream_milliseconds);
  }
};

struct Answer {
  std::string objection;        // empty to go on
  bool doubts_content = false;  // the guest's files may be damaged
  void fields(auto& visit) { visit(objection, doubts_content); }
};

// All that has been decided. Once it is saved, the write-back will be finished, whatever is killed.
struct Plan {
  Changes changes;
  GuardFindings findings;
  FolderModes folder_modes;
  std::map<std::string, std::string, std::less<>> refused;  // entries that did not arrive → why
  std::set<std::string> never_in_source;                    // removed from the review folder alone
  std::string failure;                                      // why nothing may be applied, if so
  bool is_whole = true;                                     // the stream came to its end
  bool is_doubted = false;                                  // the guest's files may be damaged
  void fields(auto& visit) {
    visit(changes, findings, folder_modes, refused, never_in_source, failure, is_whole, is_doubted);
  }
};

struct Report {
  Writeback outcome = Writeback::complete;
  std::vector<std::string> notes;
  Changes changes;  // as they ended
  std::vector<GuardedInCommit> committed;
  std::map<std::string, std::string, std::less<>> refused;
  bool kept = false;           // what was not applied is in Folders::kept
  bool kept_withheld = false;  // what was withheld is in Folders::withheld
  bool is_unfinished = false;  // the plan stays, for another attempt
  void fields(auto& visit) {
    visit(outcome, notes, changes, committed, refused, kept, kept_withheld, is_unfinished);
  }
};

// Each is a Job, an Allowance, an Answer, Changes or a Report.
template <typename Message>
Result<> send_message(int socket, const Message& message, Deadline deadline = no_deadline);
template <typename Message>
Result<Message> receive_message(int socket, Deadline deadline = no_deadline);

std::string encode_plan(const Plan& plan);
Result<Plan> decode_plan(std::string_view bytes);

// Whether what is withheld for this reason is worth keeping.
bool is_kept_as_withheld(Reason reason);

}  // namespace mayfly::workspace
