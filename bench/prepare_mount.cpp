// The host's part of starting a sandbox with one mount, for packing.py: check, pack or find, and log.
#include "sandbox/workspace/workspace.h"

namespace mayfly {
namespace {

Result<> prepare(const std::string& folder) {
  const Home home = TRY(Home::open());
  const auto workspace = TRY(Workspace::prepare({.mounts = {{folder, "/data"}}}, home, "bench"));
  const auto log = TRY(BoundaryLog::open(home.data + "/bench.jsonl", "bench"));
  workspace->log_inputs(*log);
  return log->status();
}

}  // namespace
}  // namespace mayfly

int main(int argc, char** argv) {
  const auto done = argc == 2 ? mayfly::prepare(argv[1]) : mayfly::fail("usage: prepare-mount FOLDER");
  if (!done) mayfly::report("prepare-mount", done.error());
  return done ? 0 : 1;
}
