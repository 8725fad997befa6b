// `mayfly gc`.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/log/reader.h"
#include "cli/project/sandbox_record.h"
#include "cli/remote/sent_folder.h"
#include "cli/streams.h"
#include "lib/log/log_manifests.h"
#include "sandbox/checkpoint/description.h"
#include "sandbox/checkpoint/store.h"
#include "sandbox/machine/scratch.h"
#include "sandbox/machine/templates.h"
#include "sandbox/mounts/blob_store.h"
#include "sandbox/mounts/live_marks.h"

namespace mayfly::cli {
namespace {

// An emulated host does not see our locks, and may be about to refer to a new manifest. So manifests younger
// than this are kept.
constexpr Duration manifest_grace = std::chrono::minutes(10);

// Returns the ids of the sandboxes whose changes wait on this server. An entry with no changes goes at
// `max_age`.
std::set<std::string> trim_waiting_changes(const Home& home, Duration max_age) {
  std::set<std::string> ids;
  for (const auto& tenant : BlobStore::tenants(home)) {
    const WaitingChanges waiting = BlobStore(home, tenant).changes();
    waiting.sweep_drafts();
    for (const ChangesHeader& header : waiting.list()) {
      const bool is_old = !is_alive(home, header.sandbox) && age_of(header.taken_ns) >= max_age;
      if (is_old && !header.has_streams) {
        waiting.drop(header.sandbox);
        continue;
      }
      ids.insert(header.sandbox);
      if (is_old)
        tell_user(
            fmt::format("the changes of the sandbox {0} stay in {1}, since they may be the only copy; "
                        "`mayfly rm --abandon {0}`, as the tenant '{2}', drops them",
                        header.sandbox, waiting.folder(), tenant));
    }
  }
  return ids;
}

// Keeps the logs that are young enough and fit, and those of live or `unfinished` sandboxes, with the
// manifests that they need. A tenant's logs go here only by age: its pool keeps them within its own room.
// Returns how many went.
std::size_t clear_up_logs(const Home& home, Duration max_age, const std::set<std::string>& unfinished,
                          std::uint64_t& freed) {
  const LogManifests manifests(home);
  const auto lock = manifests.lock_out_writers();
  const auto now = std::chrono::system_clock::now();
  std::size_t removed = 0;
  const auto remove = [&](const StoredLog& log) {
    const std::string id = id_of_log(log.path);
    const std::uint64_t size = space_used(log.path);
    if (unfinished.contains(id) || is_alive(home, id) || ::unlink(log.path.c_str()) != 0) return false;
    freed += size;
    ++removed;
    return true;
  };
  for (const auto& path : stored_logs(home)) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0 &&
        std::chrono::system_clock::from_time_t(status.st_mtime) <= now - max_age)
      remove({path});
  }
  // A manifest counts toward the newest log that needs it.
  std::vector<StoredLog> own = logs_of(home, "");
  std::set<std::string> needed;
  for (auto log = own.rbegin(); log != own.rend(); ++log)
    log->size += manifests.add_needed(log->path, needed).value_or(0);
  trim_logs(std::move(own), max_log_bytes, remove);

  needed.clear();
  const bool knows_needs = lock && std::ranges::all_of(stored_logs(home), [&](const std::string& path) {
                             const auto size = manifests.add_needed(path, needed);
                             return size || size.error().errnum == ENOENT;
                           });
  if (knows_needs) freed += manifests.sweep(needed, now - std::min(max_age, manifest_grace));
  return removed;
}

}  // namespace

Result<int> gc_command(const Words& words) {
  Arguments arguments(
      "mayfly gc [OPTIONS]",
      "Finish interrupted write-backs, remove old logs and withheld files, expired checkpoints, images\n"
      "with no name and what crashes left, and trim the caches. Running sandboxes are not disturbed.",
      "  mayfly gc --older-than 7d\n");
  bool json = false;
  bool all = false;
  std::string older_than = "30d";
  arguments.option("--older-than", "DURATION", older_than,
                   "The age at which logs and withheld files go (default: 30d)");
  arguments.flag("--all", all, "Empty the caches of templates and packed mounts");
  arguments.flag("--json", json, "Report as JSON");
  TRY(arguments.parse(words, 0));
  const auto max_age = parse_duration(older_than);
  if (!max_age) return in_context("--older-than", max_age.error());

  const Home home = TRY(Home::open());
  const std::size_t swept = sweep_leftovers(home, find_cgroup_parent());
  for (const LiveMark& dead : close_dead_sandboxes(home)) tell_user(dead.describe());
  const checkpoint::Store checkpoints(home);
  const std::uint64_t stored = checkpoints.bytes_used();
  const std::size_t expired = checkpoints.sweep(*max_age);
  std::uint64_t freed = stored - std::min(stored, checkpoints.bytes_used());
  freed +=
      rootfs::collect_garbage(home) + trim_workspace_cache(home, all ? 0 : default_workspace_cache_bytes);
  for (const auto& note : clear_up_write_backs(home, *max_age, freed)) tell_user(note);
  for (const Store& store : {template_store(home), scratch_store(home)})
    freed += all ? store.trim(0) : store.trim();
  freed += BlobStore::trim_all(home, *max_age, all);
  for (const auto& note : SentFolder::trim(home, PoolClient(), *max_age, freed)) tell_user(note);
  std::set<std::string> unfinished = trim_waiting_changes(home, *max_age);
  for (const auto& [id, key] : SentFolder::sandboxes(home)) unfinished.insert(id);
  for (const auto& paused : checkpoints.list(checkpoint::Kind::paused)) unfinished.insert(paused.id);
  forget_gone_projects(home, *max_age,
                       [&](const std::string& id) { return unfinished.contains(id) || is_alive(home, id); });
  const std::size_t logs = clear_up_logs(home, *max_age, unfinished, freed);
  const Json report{{"freed_bytes", freed},
                    {"logs_removed", logs},
                    {"sandboxes_swept", swept},
                    {"checkpoints_removed", expired}};
  TRY(print_line(
          json ? dump_json(report)
               : fmt::format("Freed {}; removed {} logs and {} checkpoints; swept up after {} sandboxes.",
                             format_size(freed), logs, expired, swept))
          .and_then(flush_lines));
  return 0;
}

}  // namespace mayfly::cli
