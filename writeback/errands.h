// The jobs that change nothing outside their staging folder. Job::Task says what each reads and puts out.
#pragma once

#include "sandbox/workspace/write_back.h"

namespace mayfly::writeback {

struct ErrandInputs {
  const workspace::Job& job;
  workspace::PackedMount& packed;  // with no source or no disk, if the job was given none
  workspace::Staging& staging;
  int stream;
  int output;
};

Result<workspace::ErrandReport> make_diff(const ErrandInputs& inputs);
Result<workspace::ErrandReport> make_refresh(const ErrandInputs& inputs);
Result<workspace::ErrandReport> make_tar(const ErrandInputs& inputs);
Result<workspace::ErrandReport> unpack_tar(const ErrandInputs& inputs);

// A failure is in the report.
workspace::ErrandReport run_errand(const workspace::Job& job, workspace::JobFiles files, int output);

}  // namespace mayfly::writeback
