// A folder is streamed to mayfly-writeback as a guest's changes are, so it meets the same guards. Its source
// is packed first, which finds what is withheld and protected there now.

#include "workspace/review/apply.h"

#include <thread>

#include "agent/mounts/changes.h"
#include "lib/base/error_kind.h"
#include "lib/base/unix_socket.h"
#include "workspace/review/folder_plan.h"
#include "workspace/review/read_only_jobs.h"
#include "workspace/state.h"

namespace mayfly {
namespace {

using namespace workspace;

// A thread sends a share's entries for as long as this object lives.
class ShareStream {
 public:
  static Result<ShareStream> open(const Share& share) {
    auto [ours, theirs] = TRY(make_socket_pair());
    ShareStream stream;
    stream.socket_ = std::move(ours);
    stream.sender_ = std::jthread([&share, socket = std::move(theirs)] {
      const Mount& mount = share.packed.mount;
      const int entries = share.entries.get();
      // A failure is in the stream.
      if (mount.single_file || entries < 0) {
        (void)agent::stream_entry(entries, std::string(name_of(mount.guest)), std::string(single_file_name),
                                  socket.get());
      } else {
        (void)agent::stream_changes(entries, -1, -1, socket.get());
      }
    });
    return stream;
  }

  int socket() const { return socket_.get(); }

 private:
  std::jthread sender_;
  Fd socket_;  // closed first, which ends a sender whose reader has gone
};

// The version that each change was made from. If the source now has an accepted version, that one counts.
Versions bases_in(const Share& share) {
  Versions bases = share.provenance.bases;
  for (const auto& [path, node] : share.packed.manifest.nodes) {
    if (share.provenance.accepted.contains({path, node.sha256})) bases[path] = node;
  }
  return bases;
}

Job job_for(Job::Task task, const Share& share, const FromFolder& from) {
  return {.task = task,
          .mount = share.packed.mount,
          .exclude = share.provenance.exclude,
          .include = share.include,
          .manifest = encode_manifest(share.packed.manifest),
          .progress = {.nodes = bases_in(share)},
          .protected_paths = share.protected_paths,
          .allowance = {.max_bytes = unbounded_bytes},
          .stream_milliseconds = Duration(std::chrono::hours(24)).count(),
          .from_folder = from,
          .only = share.chosen,
          .keeps = false};
}

Result<WritebackReport> write_share(const Home& home, const Share& share, const FromFolder& from,
                                    BoundaryLog& log, MountRecord& applied) {
  const KeptFolders kept(home, share.provenance.sandbox);
  OutputRecorder recorder;
  const IntentFacts facts = new_intent_facts(share.packed.mount, share.provenance.sandbox, log.path());
  Writer writer(TRY(IntentRecord::create(home, facts)), kept, {log, recorder, applied});
  // A failure is in the report.
  (void)writer.receive(job_for(Job::Task::write_back, share, from), TRY(ShareStream::open(share)).socket(),
                       share.packed.root.get(), share.packed.disk.get());
  return writer.finish({});
}

// A sandbox that is still running may put a later version of an applied file in the folder.
void accept_applied(const Home& home, const Share& share, const Progress& applied) {
  for (Provenance& record :
       read_provenance(home, share.provenance.folder).value_or(std::vector<Provenance>())) {
    if (record.guest != share.provenance.guest || applied.nodes.empty()) continue;
    for (const auto& [path, node] : applied.nodes) {
      if (node && !node->is_directory()) record.accepted.emplace(path, node->sha256);
    }
    (void)write_provenance(home, record);
  }
}

}  // namespace

Result<Spool> diff_folder(const Home& home, const FolderRequest& request) {
  FolderPlan plan = TRY(plan_folder(home, request));
  append(plan.notes, plan.paths.notes());
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(home, "diff"));
  for (const Share& share : plan.shares) {
    Job job = job_for(Job::Task::diff, share, plan.from);
    job.patch_prefix = plan.paths.prefix_for(share.packed.mount);
    job.escapes = request.choice.escapes;
    job.lists_only = request.choice.lists_only;
    const auto report = jobs.run(std::move(job), TRY(ShareStream::open(share)).socket(),
                                 share.packed.root.get(), share.packed.disk.get());
    if (!report) return in_context("cannot show the changes to " + share.packed.mount.host, report.error());
    append(plan.notes, report->notes);
  }
  return std::move(jobs).finish(std::move(plan.notes));
}

Result<WritebackReport> apply_folder(const Home& home, const FolderRequest& request) {
  const FolderPlan plan = TRY(plan_folder(home, request));
  WritebackReport report{.notes = plan.notes};
  for (const Share& share : plan.shares) {
    if (share.provenance.is_doubted && !request.overwrites) {
      return with_hint(
          fail(ErrorKind::invalid, "a disk failed under the sandbox, so the files in {} may be damaged",
               request.folder),
          "look at them with `mayfly diff`, and pass --force to apply them anyway");
    }
  }
  for (const Share& share : plan.shares) {
    const auto log = TRY(reopen_log(home, share.provenance.log, share.provenance.sandbox));
    MountRecord applied;
    const WritebackReport part = TRY(write_share(home, share, plan.from, *log, applied));
    accept_applied(home, share, applied.in_source);
    report.add(part);
  }
  return report;
}

Result<WritebackReport> copy_guarded(const Home& home, const std::string& folder, const WorkspaceSpec& spec) {
  auto mounts = TRY(blame("", plan_mounts(spec, home)));
  std::erase_if(mounts, std::mem_fn(&Mount::linked_git));
  std::vector<std::string> notes = let_sources_settle(home, mounts);
  Share share{.packed = std::move(TRY(pack_mounts(mounts, spec, home)).front()),
              .provenance = {.sandbox = "cp", .exclude = spec.exclude},
              .include = spec.include,
              .chosen = {""},
              .entries = TRY(open_file(folder, O_RDONLY | O_DIRECTORY))};
  share.protected_paths = share.packed.manifest.protected_paths;
  const auto no_log = TRY(BoundaryLog::open("/dev/null", share.provenance.sandbox));
  MountRecord applied;
  WritebackReport report = TRY(write_share(home, share, {.overwrites = true}, *no_log, applied));
  append(report.notes, notes);
  return report;
}

}  // namespace mayfly
