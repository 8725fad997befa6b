#include "sandbox/session/guest_files.h"

#include <nlohmann/json.hpp>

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

}  // namespace mayfly
