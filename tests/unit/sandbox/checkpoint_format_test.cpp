// What a later release must still read. Each sample is a real checkpoint, but for the guest's bytes.

#include "agent/session_protocol.h"
#include "lib/base/process.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/migrations.h"
#include "tests/unit/checks.h"

namespace mayfly::checkpoint {
namespace {

std::string sample(int version, const char* name) {
  return must(run_for_output({"tar", "-xOf", fmt::format(FIXTURES "/checkpoint-v{}.tar.gz", version), name}));
}

TEST_CASE("checkpoint format 1: its record, its contents and its mounts are read") {
  const Record record = must(decode_record(sample(1, record_file)));
  CHECK(record.name == "ready");
  CHECK(record.expires_ns - record.created_ns == 24 * 3'600'000'000'000);
  const Spec spec = must(spec_of(record));
  CHECK(spec.limits.memory == 128 * MiB);
  CHECK(spec.labels.at("job") == "7");
  CHECK(spec.egress.allow_hosts.at(0) == "a.test");

  const auto contents = must(decode_contents(sample(1, contents_file)));
  CHECK(contents.agent_protocol == 1);
  CHECK(contents.commands.at(0).command.at(0) == "sleep");
  for (const auto& name : contents.memory.files)
    CHECK(std::ranges::count(record.files, name, &StoredFile::name) == 1);
  CHECK(must(decode_saved_workspace(contents.workspace)).mounts.at(0).mount.guest == "/w");
}

TEST_CASE("checkpoint format 2: a paused copy has its outcome, its line and its mount's record") {
  const Record record = must(decode_record(sample(2, record_file)));
  CHECK(record.kind == Kind::paused);
  const Delivery delivery = record.delivery.value_or(Delivery());
  CHECK(delivery.outcome == Writeback::waiting);
  CHECK(delivery.place == ChangesPlace::kept);
  CHECK(delivery.folder == "/tmp/sample/home/kept/" + record.sandbox);

  const auto contents = must(decode_contents(sample(2, contents_file)));
  const auto saved = must(decode_saved_workspace(contents.workspace));
  CHECK(saved.history.lineage.back().sandbox == record.sandbox);
  CHECK(saved.mounts.at(0).mount.host == "/tmp/sample/source");
  CHECK(saved.mounts.at(0).record.provisional == std::set<std::string>{"b"});
}

// A checkpoint holds its agent. If this fails, the host must learn to speak both versions.
TEST_CASE("checkpoint format 1: the messages of its agent keep their shape") {
  using namespace agent;
  CHECK(static_cast<int>(agent::Kind::renew) == 42);
  CHECK(encode(Claim{.mounts = {{}}}).size() == 128);
  CHECK(encode(Exec{}).size() == 104);
  CHECK(encode(FileRequest{}).size() == 56);
  CHECK(encode(Attach{}).size() == 24);
}

}  // namespace
}  // namespace mayfly::checkpoint
