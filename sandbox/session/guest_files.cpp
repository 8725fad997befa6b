#include "sandbox/session/guest_files.h"

#include <nlohmann/json.hpp>

#include "workspace/paths.h"

namespace mayfly {
namespace {

using agent::FileAction;
using agent::Kind;

// A guest could otherwise make each of a list's entries as large as a frame.
constexpr std::size_t max_listing_size = 8 * MiB;

// Names are data too, so the record has the size and hash of the guest's answer.
void record_request(Sandbox& sandbox, const agent::FileRequest& request, const ByteTally& answer,
                    const Result<>& outcome) {
  constexpr std::array actions{"stat", "list", "mkdir", "move", "remove", "watch"};
  Json fields{{"action", actions.at(static_cast<std::size_t>(request.action))},
              {"path", request.path},
              {"answer", describe_bytes(answer)}};
  if (request.action == FileAction::move) fields["target"] = request.target;
  if (!outcome) fields["error"] = outcome.error().message;
  sandbox.log().record(LogEvent::fs, fields);
}

Json describe_file(const std::string& path, const ByteTally& tally) {
  Json fields = describe_bytes(tally);
  fields["path"] = path;
  return fields;
}

}  // namespace

Result<FileListing> request_files(Sandbox& sandbox, const agent::FileRequest& request) {
  // A pause must not come between a change and its answer, or the change would miss the write-back.
  const bool changes = request.action != FileAction::stat && request.action != FileAction::list;
  const Mounts::Lock no_pause = changes ? TRY(sandbox.mounts().lock()) : Mounts::Lock();
  if (changes) sandbox.mounts().note_activity();
  const auto channel = TRY(sandbox.ask_agent(Kind::file_request, agent::encode(request)));
  FileListing listing;
  ByteTally answer;
  const auto read = [&]() -> Result<> {
    for (agent::Frame frame; (frame = TRY(channel->read())).kind != Kind::done;) {
      if (frame.kind != Kind::entry) return agent::unexpected(frame);
      listing.truncated = listing.entries.size() == max_listed_files || answer.size > max_listing_size;
      if (listing.truncated) break;
      answer.add(frame.payload);
      listing.entries.push_back(TRY(agent::decode<agent::FileEntry>(frame.payload)));
    }
    const bool gives_one = request.action != FileAction::list && request.action != FileAction::remove;
    if (gives_one && listing.entries.size() != 1) return fail("the guest's agent did not describe the file");
    return {};
  }();
  record_request(sandbox, request, answer, read);
  TRY(read);
  return listing;
}

Result<> read_watch(Sandbox& sandbox, const agent::FileRequest& request, AgentChannel& channel,
                    const std::function<Result<>()>& on_ready,
                    const std::function<Result<>(const agent::FileEvent&)>& take) {
  ByteTally answer;
  auto read = [&]() -> Result<> {
    TRY(channel.await_done());
    TRY(on_ready());
    for (agent::Frame frame; (frame = TRY(channel.read())).kind != Kind::done;) {
      if (frame.kind != Kind::entry) return agent::unexpected(frame);
      const auto event = TRY(agent::decode<agent::FileEvent>(frame.payload));
      if (event.change > agent::FileChange::overflow)
        return fail("the guest's agent reported an unknown change");
      answer.add(frame.payload);
      TRY(take(event));
    }
    return {};
  }();
  // A watch ends by being cut off.
  if (!read && read.error().errnum == ECANCELED) read = {};
  record_request(sandbox, request, answer, read);
  return read;
}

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
  sandbox.mounts().reads().record();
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
  if (tally.size > 0) sandbox.mounts().reads().record_unseen({workspace::resolve_text("/", file.path)});
  if (copied) sandbox.mounts().note_upload(file.path, tally.digest());
  return copied;
}

}  // namespace mayfly
