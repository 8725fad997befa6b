#include "proxy/websocket.h"

#include <algorithm>

namespace mayfly::proxy {
namespace {

// In a header's first byte.
constexpr std::uint8_t final_bit = 0x80;
constexpr std::uint8_t extension_bits = 0x70;
constexpr std::uint8_t control_bit = 0x08;
constexpr std::uint8_t opcode_bits = 0x0f;

// In its second byte, which is the length or says how long the length is.
constexpr std::uint8_t mask_bit = 0x80;
constexpr std::uint8_t max_short_length = 125;
constexpr std::uint8_t length_in_2_bytes = 126;
constexpr std::uint8_t length_in_8_bytes = 127;

std::size_t length_size(std::uint8_t mark) {
  return mark == length_in_8_bytes ? 8 : mark == length_in_2_bytes ? 2 : 0;
}

bool is_whole(std::string_view header) {
  return header.size() >= 2 && header.size() == 2 + length_size(header[1]);
}

std::string frame(std::uint8_t first, std::string_view payload) {
  const std::uint64_t size = payload.size();
  const std::uint8_t mark = size > UINT16_MAX         ? length_in_8_bytes
                            : size > max_short_length ? length_in_2_bytes
                                                      : static_cast<std::uint8_t>(size);
  std::string out{static_cast<char>(first), static_cast<char>(mark)};
  for (std::size_t byte = length_size(mark); byte-- > 0;) out += static_cast<char>(size >> (8 * byte));
  return out.append(payload);
}

}  // namespace

Result<> WebSocketFilter::start_frame() {
  const std::uint8_t first = header_[0];
  const std::uint8_t second = header_[1];
  if ((first & extension_bits) != 0 || (second & mask_bit) != 0)
    return fail("the server sent a compressed or masked WebSocket frame, which could hide a secret");
  left_ = length_size(second) == 0 ? second : 0;
  for (const std::uint8_t byte : header_.substr(2)) left_ = left_ << 8 | byte;
  if ((first & control_bit) != 0) {
    if (left_ > max_short_length) return fail("the server sent a WebSocket control frame that is too long");
  } else if ((first & opcode_bits) != 0) {
    opcode_ = first & opcode_bits;
  }
  in_payload_ = true;
  return {};
}

std::string WebSocketFilter::pass_payload(std::string_view bytes) {
  const std::uint8_t first = header_[0];
  // A control frame may come between the frames of a message, and is no part of it.
  if ((first & control_bit) != 0) {
    control_ += bytes;
    if (left_ > 0) return "";
    scrubber_.scrub(control_);
    return frame(first, std::exchange(control_, {}));
  }
  const bool ends_message = left_ == 0 && (first & final_bit) != 0;
  std::string payload = scrubber_.pass(bytes);
  if (ends_message) payload += scrubber_.flush();
  if (payload.empty() && !ends_message) return "";
  return frame(std::exchange(opcode_, 0) | (ends_message ? final_bit : 0), payload);
}

Result<std::string> WebSocketFilter::pass(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    if (!in_payload_) {
      header_ += bytes[0];
      bytes.remove_prefix(1);
      if (!is_whole(header_)) continue;
      TRY(start_frame());
    }
    const std::size_t count = std::min<std::uint64_t>(left_, bytes.size());
    left_ -= count;
    out += pass_payload(bytes.substr(0, count));
    bytes.remove_prefix(count);
    if (left_ > 0) continue;
    in_payload_ = false;
    header_.clear();
  }
  return out;
}

}  // namespace mayfly::proxy
