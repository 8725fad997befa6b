// Reading the output that the agent keeps of a command.
#pragma once

#include "sandbox/sandbox.h"
#include "sandbox/session/command_table.h"

namespace mayfly {

struct OutputChunk {
  std::uint64_t offset = 0;
  std::uint64_t dropped = 0;  // bytes before this chunk that the agent no longer has
  Stream stream = Stream::output;
  std::string_view bytes;  // empty if there are only dropped ones to tell of
};

// `channel` has asked to attach at `from`, and this passes its output on. Output that crosses for the first
// time counts against --max-output. Logs it all, and returns the offset to go on from.
Result<std::uint64_t> read_attached(Sandbox& sandbox, TrackedCommand& command, AgentChannel& channel,
                                    std::uint64_t from,
                                    const std::function<Result<>(const OutputChunk&)>& take);

}  // namespace mayfly
