// Folders as tars. mayfly-writeback reads and writes every one of them.

#include "workspace/review/archive.h"

#include <unistd.h>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/review/apply.h"
#include "workspace/review/read_only_jobs.h"
#include "workspace/state.h"

namespace mayfly {
namespace {

using namespace workspace;

// In the names of intent records that belong to no sandbox.
constexpr const char* client_name = "cp";

Job job_for_archive(Job::Task task, Mount mount, const WorkspaceSpec& spec, const ArchiveRequest& request) {
  Job job{.task = task, .mount = std::move(mount), .exclude = spec.exclude, .include = spec.include};
  append(job.exclude, request.exclude);
  append(job.include, request.include);
  job.allowance.max_bytes = spec.max_bytes;
  return job;
}

}  // namespace

// The guest's folder is written back to an empty one, so it meets the same guards as a mount.
Result<Spool> Workspace::make_archive(const ArchiveRequest& request, int stream, Deadline deadline,
                                      BoundaryLog& log) const {
  const State& state = *state_;
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(state.home, state.sandbox_id));
  // The name counts, if it is one like `.git` or `.vscode`.
  const Mount mount{
      .host = join_path(jobs.spare_folder(), name_of(request.path)), .guest = request.path, .writable = true};
  TRY(make_directories(mount.host));
  const Fd source = TRY(open_file(mount.host, O_RDONLY | O_DIRECTORY));
  Job job = job_for_archive(Job::Task::write_back, mount, state.spec, request);
  job.manifest = encode_manifest({});
  job.stream_milliseconds = poll_timeout(std::min(deadline, after(std::chrono::hours(24))));
  job.keeps = false;

  const KeptFolders kept(state.home, state.sandbox_id);
  OutputRecorder recorder;
  MountRecord record;
  const IntentFacts facts = new_intent_facts(mount, state.sandbox_id, real_path(log.path()).value_or(""));
  Writer writer(TRY(IntentRecord::create(state.home, facts)), kept, {log, recorder, record});
  (void)writer.receive(std::move(job), stream, source.get(), -1);
  WritebackReport report = writer.finish({});
  if (report.outcome != Writeback::complete) {
    return in_context("cannot copy " + request.path,
                      report.cause.message.empty() ? Error{join(report.notes, "; ")} : report.cause);
  }
  TRY(jobs.run({.task = Job::Task::tar_whole, .mount = mount}, -1, source.get()));
  return std::move(jobs).finish(std::move(report.notes));
}

Result<Upload> Workspace::take_archive(const ArchiveRequest& request, const NextBytes& next,
                                       BoundaryLog& log) const {
  const State& state = *state_;
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(state.home, state.sandbox_id));
  const Mount mount{.host = request.path, .guest = request.path};
  const Manifest manifest =
      TRY(jobs.run(job_for_archive(Job::Task::untar_update, mount, state.spec, request), next)).manifest;
  log_packed(log, mount, manifest);
  TRY(log.status());
  Upload upload{std::move(jobs).finish(summarize_packed(mount, manifest))};
  for (const auto& [path, node] : manifest.nodes) {
    if (node.kind == Kind::file) upload.files.emplace_back(mount.guest_path(path), node.sha256);
  }
  return upload;
}

Result<Spool> tar_folder(const Home& home, ArchiveRequest& request) {
  const WorkspaceSpec spec{.mounts = {{request.path, "/copy"}}, .include = request.include};
  const auto mounts = TRY(plan_mounts(spec, home));
  const Mount& mount = *std::ranges::find(mounts, false, &Mount::linked_git);
  if (mount.included) request.include.emplace_back("*");
  auto notes = let_sources_settle(home, {mount});
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(home, client_name));
  const Fd source = TRY(open_file(mount.host, O_RDONLY | O_DIRECTORY));
  append(notes,
         TRY(jobs.run(job_for_archive(Job::Task::tar_filtered, mount, {}, request), -1, source.get())).notes);
  return std::move(jobs).finish(std::move(notes));
}

Result<WritebackReport> untar_into(const Home& home, const ArchiveRequest& request, const std::string& guest,
                                   const Spool& tar) {
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(home, client_name));
  TRY(check(::lseek(tar.file.get(), 0, SEEK_SET), "cannot read from the state folder"));
  TRY(jobs.run({.task = Job::Task::untar, .allowance = {.max_bytes = unbounded_bytes}}, tar.file.get()));
  return copy_guarded(
      home, join_path(jobs.folder(), unpacked_name),
      {.mounts = {{request.path, guest, true}}, .exclude = request.exclude, .include = request.include});
}

Result<Spool> make_spool(const Home& home) { return TRY(ReadOnlyJobs::create(home, client_name)).finish({}); }

}  // namespace mayfly
