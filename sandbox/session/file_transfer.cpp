#include "sandbox/session/file_transfer.h"

#include <nlohmann/json.hpp>

namespace mayfly {
namespace {

using agent::Kind;

Json describe_file(const std::string& path, const ByteTally& tally) {
  Json fields = describe_bytes(tally);
  fields["path"] = path;
  return fields;
}

}  // namespace

Result<> read_guest_file(Sandbox& sandbox, const std::string& path, const TakeBytes& take) {
  TRY(sandbox.check_disks());
  const auto channel = TRY(sandbox.ask_agent(Kind::get_file, path));
  ByteTally tally;
  const auto copied = [&]() -> Result<> {
    for (;;) {
      const agent::Frame frame = TRY(channel->read());
      if (frame.kind == Kind::done) return sandbox.check_disks();
      if (frame.kind != Kind::output) return agent::unexpected(frame);
      // A guest could otherwise fill the host's disk with a file that never ends.
      if (tally.size + frame.payload.size() > sandbox.spec().limits.disk) {
        return Failure(Error{.message = path + " is larger than the sandbox's disk", .errnum = EFBIG});
      }
      tally.add(frame.payload);
      TRY(take(frame.payload));
    }
  }();
  if (!copied && tally.size == 0) return copied;
  Json fields = describe_file(path, tally);
  fields["change"] = "added";
  sandbox.log().record(LogEvent::file_out, fields);
  return copied;
}

Result<> write_guest_file(Sandbox& sandbox, const agent::PutFile& file, const NextBytes& next) {
  const auto channel = TRY(sandbox.ask_agent(Kind::put_file, agent::encode(file)));
  ByteTally tally;
  Mounts::Lock no_sync;
  const auto copied = [&]() -> Result<> {
    Result<> sent;
    for (std::string bytes; sent && !(bytes = TRY(next())).empty();) {
      tally.add(bytes);
      for (std::size_t at = 0; sent && at < bytes.size(); at += agent::max_chunk_size) {
        sent = channel->send(Kind::input, bytes.substr(at, agent::max_chunk_size));
      }
    }
    // The agent now puts the file in place, and no write-back may see it halfway.
    no_sync = TRY(sandbox.mounts().lock());
    sandbox.mounts().note_activity();
    // If sending failed, the agent has hung up, and its answer is still read because it says why.
    if (sent) (void)channel->send(Kind::input_end);
    const agent::Frame answer = TRY(channel->read());
    if (answer.kind != Kind::done) return agent::unexpected(answer);
    return sent;
  }();
  if (!copied && tally.size == 0) return copied;
  sandbox.log().record(LogEvent::file_in, describe_file(file.path, tally));
  if (copied) sandbox.mounts().note_upload(file.path, tally.digest());
  return copied;
}

}  // namespace mayfly
