// The host's part of a run with one mount, without the VM: check, pack or find, and log. With :rw, also the
// write-back of a guest that has changed nothing, for which mayfly-writeback must lie beside this program.
#include "agent/mounts/changes.h"
#include "lib/base/unix_socket.h"
#include "lib/policy/spec.h"
#include "workspace/workspace.h"

namespace mayfly {
namespace {

using namespace workspace;

class IdleGuest final : public Transport {
  Result<agent::Activity> count_activity() override { return agent::Activity(); }

  Result<ChangeStreams> take_changes(const StreamRequest&) override {
    const auto no_changes = [](std::size_t) -> Result<Fd> {
      auto [ours, guests] = TRY(make_socket_pair());
      TRY(agent::stream_entry(-1, "none", "none", guests.get()));
      return std::move(ours);
    };
    return ChangeStreams{{.lineage = {{"bench"}}}, no_changes};
  }

  Result<UpdateReceipt> send_update(std::size_t, const std::string&, const Spool&) override {
    return fail("this guest takes no updates");
  }
};

Result<> prepare(const std::string& mount) {
  const Home home = TRY(Home::open());
  const MountSpec spec = TRY(parse_mount(mount));
  const auto workspace = TRY(Workspace::prepare({.mounts = {spec}}, home, "bench"));
  const auto log = TRY(BoundaryLog::open(home.data + "/bench.jsonl", "bench"));
  workspace->log_inputs(*log, true);
  IdleGuest guest;
  const WritebackReport report = TRY(workspace->write_back(guest, *log));
  if (report.outcome != Writeback::complete) return fail("{}", report.notes.at(0));
  return log->status();
}

}  // namespace
}  // namespace mayfly

int main(int argc, char** argv) {
  const auto done =
      argc == 2 ? mayfly::prepare(argv[1]) : mayfly::fail("usage: prepare-mount HOST:GUEST[:rw]");
  if (!done) mayfly::report("prepare-mount", done.error());
  return done ? 0 : 1;
}
