// The jobs that change nothing outside their staging folder. Job::Task says what each reads and puts out.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

struct JobInputs {
  const Job& job;
  PackedMount& packed;  // with no source or no disk, if the job was given none
  Staging& staging;
  int stream;
  int output;
};

Result<JobReport> make_diff(const JobInputs& inputs);
Result<JobReport> make_refresh(const JobInputs& inputs);
Result<JobReport> make_tar(const JobInputs& inputs);
Result<JobReport> unpack_tar(const JobInputs& inputs);

}  // namespace mayfly::writeback
