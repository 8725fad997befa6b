// `mayfly diff` and `mayfly apply`: looking at a task's changes before they land, and landing them.

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/changed_files.h"
#include "cli/commands/commands.h"
#include "cli/log/reader.h"
#include "cli/remote/sandbox_client.h"
#include "cli/streams.h"
#include "lib/base/files.h"
#include "workspace/review/apply.h"

namespace mayfly::cli {
namespace {

// Empty unless the log says that it put changes in this folder.
RecalledRun recall_from(const std::string& log, const std::string& folder) {
  RecalledRun run{.log = log};
  const auto read = read_log(log, FileRecords::all, [&](const Json& record) -> Result<> {
    const std::string event = field_text(record, "event"), kept_in = field_text(record, "kept_in");
    if (kept_in == folder) run.sandbox = field_text(record, "sandbox");
    if (event == "file_in" || (event == "file_out" && kept_in.empty()))
      run.hashes[field_text(record, "path")] = field_text(record, "sha256");
    if (event != "start") return {};
    for (const Json* mount : JsonObject(record).array("mounts")) {
      if (field_text(*mount, "mode") == "rw")
        run.mounts.push_back({field_text(*mount, "host"), field_text(*mount, "guest"), true});
    }
    return {};
  });
  return read && !run.sandbox.empty() ? run : RecalledRun();
}

// A log that ended before the folder was made tells of an earlier folder at that path.
RecalledRun recall(const Home& home, const std::string& folder) {
  struct statx made {};
  if (::statx(AT_FDCWD, folder.c_str(), 0, STATX_BTIME, &made) != 0) return {};
  const auto logs = stored_logs(home);
  for (auto log = logs.rbegin(); log != logs.rend(); ++log) {
    struct stat status {};
    if (::stat(log->c_str(), &status) != 0 || status.st_mtime < made.stx_btime.tv_sec) continue;
    if (RecalledRun run = recall_from(*log, folder); !run.sandbox.empty()) return run;
  }
  return {};
}

struct FolderOptions {
  void declare(Arguments& arguments) {
    arguments.flag("--force", overwrites, "Replace what the host has changed since");
    arguments.options("-v,--volume", "HOST:GUEST", mounts, "Where the changes under GUEST belong");
    arguments.options("--include", "GLOB", include, "Let a guarded path through");
  }

  bool is_given() const { return overwrites || !mounts.empty() || !include.empty(); }

  Result<FolderRequest> request(const Home& home, const Words& operands) const {
    FolderRequest asked{.folder = operands[0],
                        .choice = {{operands.begin() + 1, operands.end()}},
                        .include = include,
                        .overwrites = overwrites,
                        .recall = std::bind_front(recall, home)};
    for (const auto& mount : mounts) asked.mounts.push_back(TRY(parse_mount(mount)));
    return asked;
  }

  bool overwrites = false;
  Words mounts;
  Words include;
};

Result<> print(std::string_view bytes) { return write_all(STDOUT_FILENO, bytes); }

// A word with no slash names a sandbox if there is one, even where a folder has that name too.
Result<bool> names_a_folder(const PoolClient& pool, const std::string& word) {
  if (word.find('/') != std::string::npos) return true;
  return exists(word + "/.") && !pool.call(api::inspect_sandbox(word));
}

}  // namespace

Result<int> diff_command(const Words& words) {
  Arguments arguments(
      "mayfly diff [OPTIONS] ID|DIR [PATH...]",
      "Print what write-back would change, as a patch for `git apply` that is safe to print.\n"
      "ID is a pool's sandbox. DIR is a --changes-to folder or a kept one.",
      "  mayfly diff \"$id\" | less\n"
      "  mayfly diff ./review src\n");
  FolderOptions options;
  PoolClient pool;
  DiffRequest choice;
  bool json = false;
  arguments.flag("--escape", choice.escapes,
                 "Show unprintable text with escapes; such a patch does not apply");
  arguments.flag("--stat", choice.lists_only, "Only list the files that change");
  arguments.flag("--json", json, "With --stat, print the list as JSON");
  options.declare(arguments);
  pool.declare(arguments);
  const Words operands = TRY(arguments.parse(words, SIZE_MAX));
  if (operands.empty()) return fail("name a sandbox or a folder");
  if (json && !choice.lists_only) return fail("--json needs --stat, since a patch has no JSON form");
  if (choice.escapes && choice.lists_only) return fail("--escape is for a patch, and --stat prints none");
  choice.paths.assign(operands.begin() + 1, operands.end());
  std::string list;
  const auto take = [&](std::string_view bytes) -> Result<> {
    if (!choice.lists_only) return print(bytes);
    list += bytes;
    return {};
  };
  if (TRY(names_a_folder(pool, operands[0]))) {
    const Home home = TRY(Home::open());
    FolderRequest request = TRY(options.request(home, operands));
    request.choice = choice;
    const Spool output = TRY(diff_folder(home, request));
    for (const auto& note : output.notes) tell_user(note);
    TRY(output.read(take));
  } else if (options.is_given()) {
    return fail("--force, -v and --include are for a folder, and {} is none", operands[0]);
  } else {
    TRY(TRY(SandboxClient::open(pool, operands[0]))->diff(choice, tell_user, take));
  }
  if (!choice.lists_only) return 0;
  const Json files = TRY(parse_changed_files(list));
  TRY(print(json ? dump_json(files) + "\n" : describe_changed_files(files)));
  return 0;
}

Result<int> apply_command(const Words& words) {
  Arguments arguments(
      "mayfly apply [OPTIONS] DIR [PATH...]",
      "Apply all or some of the changes in a --changes-to folder or a kept one, with the guards and\n"
      "conflict checks of write-back. The status is 125 unless all were applied.",
      "  mayfly run -v .:/repo:rw -w /repo --changes-to ../review -- ./fix.sh\n"
      "  mayfly apply ../review src\n");
  FolderOptions options;
  bool json = false;
  options.declare(arguments);
  arguments.flag("--json", json, "Print the outcome as JSON");
  const Words operands = TRY(arguments.parse(words, SIZE_MAX));
  if (operands.empty()) return fail("name a folder of changes");
  const Home home = TRY(Home::open());
  const WritebackReport report = TRY(apply_folder(home, TRY(options.request(home, operands))));
  for (const auto& note : report.notes) tell_user(note);
  if (json) TRY(print(dump_json(report.describe()) + "\n"));
  return report.outcome == Writeback::complete ? 0 : failure_status;
}

}  // namespace mayfly::cli
