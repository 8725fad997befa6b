// The jobs that change nothing outside their staging folder. Job::Task says what each reads and puts out.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/write_back.h"

namespace mayfly::writeback {

struct ErrandInputs {
  const Job& job;
  PackedMount& packed;  // with no source or no disk, if the job was given none
  Staging& staging;
  int stream;
  int output;
};

Result<ErrandReport> make_diff(const ErrandInputs& inputs);
Result<ErrandReport> make_refresh(const ErrandInputs& inputs);
Result<ErrandReport> make_tar(const ErrandInputs& inputs);
Result<ErrandReport> unpack_tar(const ErrandInputs& inputs);

// A failure is in the report.
ErrandReport run_errand(const Job& job, JobFiles files, int output);

}  // namespace mayfly::writeback
