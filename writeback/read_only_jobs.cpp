#include "writeback/read_only_jobs.h"

namespace mayfly::writeback {

JobReport run_read_only_job(const Job& job, JobFiles files, int output) {
  auto report = [&]() -> Result<JobReport> {
    const std::string& folder = job.folders.staging;
    Staging staging({folder, TRY(open_file(folder, O_RDONLY | O_DIRECTORY))}, job.allowance);
    PackedMount packed{job.mount, Filter(job.mount, job.exclude, job.include), std::move(files.source),
                       std::move(files.disk)};
    if (!job.manifest.empty()) packed.manifest = TRY(decode_manifest(job.manifest));
    const JobInputs inputs{job, packed, staging, files.stream.get(), output};
    if (job.task == Job::Task::diff) return make_diff(inputs);
    if (job.task == Job::Task::refresh) return make_refresh(inputs);
    if (job.task == Job::Task::tar_whole || job.task == Job::Task::tar_filtered) return make_tar(inputs);
    return unpack_tar(inputs);
  }();
  if (!report) return {.failure = Refusal::of(report.error())};
  return *std::move(report);
}

}  // namespace mayfly::writeback
