// The part of Sandbox that moves single files in and out.

#include "sandbox/sandbox.h"

namespace mayfly {
namespace {

using agent::Kind;

void record_file(BoundaryLog& log, std::string_view event, const std::string& path, const ByteTally& tally,
                 std::string_view more = "") {
  log.record_lines(event, fmt::format(R"({{"path":{},{}"size":{},"sha256":"{}"}})", quote_json(path), more,
                                      tally.size, tally.digest()));
}

}  // namespace

Result<> Sandbox::get_file(const std::string& path, const std::function<Result<>(std::string_view)>& take) {
  TRY(check_disks());
  const auto channel = TRY(ask_agent(Kind::get_file, path));
  ByteTally tally;
  const auto copied = [&]() -> Result<> {
    for (;;) {
      const agent::Frame frame = TRY(channel->read());
      if (frame.kind == Kind::done) return check_disks();
      if (frame.kind != Kind::output) return agent::unexpected(frame);
      // A guest could otherwise fill the host's disk with a file that never ends.
      if (tally.size + frame.payload.size() > spec_.limits.disk) {
        return Failure(Error{.message = path + " is larger than the sandbox's disk", .errnum = EFBIG});
      }
      tally.add(frame.payload);
      TRY(take(frame.payload));
    }
  }();
  if (copied || tally.size > 0) record_file(*log_, "file_out", path, tally, R"("change":"added",)");
  return copied;
}

Result<> Sandbox::put_file(const agent::PutFile& file, const std::function<Result<std::string>()>& next) {
  const auto channel = TRY(ask_agent(Kind::put_file, agent::encode(file)));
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
    no_sync = TRY(mounts_->lock());
    mounts_->note_activity();
    // If sending failed, the agent has hung up, and its answer is still read because it says why.
    if (sent) (void)channel->send(Kind::input_end);
    const agent::Frame answer = TRY(channel->read());
    if (answer.kind != Kind::done) return agent::unexpected(answer);
    return sent;
  }();
  if (!copied && tally.size == 0) return copied;
  record_file(*log_, "file_in", file.path, tally);
  if (copied) mounts_->note_upload(file.path, tally.digest());
  return copied;
}

}  // namespace mayfly
