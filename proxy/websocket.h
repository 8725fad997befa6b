// A server's WebSocket frames (RFC 6455, section 5), on their way through a scrubber. A server may cut a
// message into frames anywhere, so the scrubber gets the message's bytes, and what it lets through is framed
// afresh.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/result.h"
#include "proxy/scrubber.h"

namespace mayfly::proxy {

class WebSocketFilter {
 public:
  explicit WebSocketFilter(Scrubber& scrubber) : scrubber_(scrubber) {}

  // Returns the bytes for the guest. Fails for a frame that is compressed or masked, which could hide a
  // value.
  Result<std::string> pass(std::string_view bytes);

 private:
  Result<> start_frame();
  std::string pass_payload(std::string_view bytes);

  Scrubber& scrubber_;
  std::string header_;  // of the frame that is being read
  bool in_payload_ = false;
  std::uint64_t left_ = 0;   // of its payload
  std::uint8_t opcode_ = 0;  // for the next data frame that goes out; 0 continues a message
  std::string control_;      // a control frame's payload so far
};

}  // namespace mayfly::proxy
