#include "sandbox/session/attach.h"

#include <csignal>
#include <nlohmann/json.hpp>

namespace mayfly {

using agent::Kind;

Result<std::uint64_t> read_attached(Sandbox& sandbox, TrackedCommand& command, AgentChannel& channel,
                                    std::uint64_t from,
                                    const std::function<Result<>(const OutputChunk&)>& take) {
  std::array<ByteTally, 2> tallies;
  std::uint64_t offset = from;
  const auto passed = [&]() -> Result<> {
    for (agent::Frame frame; (frame = TRY(channel.read())).kind != Kind::done;) {
      if (frame.kind == Kind::position) {
        // Output that has crossed before is not counted again, so a guest that could move the position back
        // could pass --max-output.
        const auto position = TRY(agent::decode<std::int64_t>(frame.payload));
        if (position < 0 || std::cmp_less_equal(position, offset)) return agent::unexpected(frame);
        const std::uint64_t dropped = position - std::exchange(offset, position);
        TRY(take({offset, dropped}));
        continue;
      }
      if (frame.kind != Kind::output && frame.kind != Kind::errors) return agent::unexpected(frame);
      const std::size_t size = frame.payload.size();
      const std::size_t old = std::clamp(command.pass_offset(offset), offset, offset + size) - offset;
      const auto bytes =
          std::string_view(frame.payload).substr(0, old + sandbox.limit_hits().admit_output(size - old));
      const bool is_error = frame.kind == Kind::errors;
      tallies[is_error ? 1 : 0].add(bytes);
      command.pass_offset(offset + bytes.size());
      TRY(take({std::exchange(offset, offset + bytes.size()), 0, is_error ? Stream::errors : Stream::output,
                bytes}));
      if (bytes.size() == size) continue;
      sandbox.limit_hits().note_too_much_output();
      if (const auto execution = command.execution()) (*execution)->cancel(SIGKILL);
      break;
    }
    return {};
  }();
  sandbox.log().record(LogEvent::attach, {{"command_id", command.facts().id},
                                          {"from", from},
                                          {"stdout", describe_bytes(tallies[0])},
                                          {"stderr", describe_bytes(tallies[1])}});
  TRY(passed);
  return offset;
}

}  // namespace mayfly
