// The encoding of the agent's messages: integers as 8 bytes, strings and lists behind their length.
// It is not JSON because arguments, variables and paths are bytes, not always UTF-8.
// A message lists its members once, in fields(), for both directions.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/result.h"

namespace mayfly::agent {

class Encoder {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }

  std::string bytes;

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      const auto wide = static_cast<std::uint64_t>(value);
      bytes.append(reinterpret_cast<const char*>(&wide), sizeof wide);
    } else {
      const_cast<T&>(value).fields(*this);
    }
  }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (get(values), ...);
  }

  bool read_exactly() const { return intact_ && rest_.empty(); }

 private:
  std::string_view take(std::uint64_t size) {
    intact_ = intact_ && size <= rest_.size();
    const auto taken = rest_.substr(0, intact_ ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::uint64_t number() {
    std::uint64_t value = 0;
    if (const auto bytes = take(sizeof value); intact_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(number());
    } else {
      value.fields(*this);
    }
  }
  void get(std::string& text) { text = take(number()); }
  template <typename T>
  void get(std::vector<T>& items) {
    // Each item consumes input, so a false count allocates no more than the message's size allows.
    for (std::uint64_t left = number(); left > 0 && intact_; --left) get(items.emplace_back());
  }

  std::string_view rest_;
  bool intact_ = true;
};

template <typename Message>
std::string encode(const Message& message) {
  Encoder encoder;
  encoder(message);
  return std::move(encoder.bytes);
}

template <typename Message>
Result<Message> decode(std::string_view bytes) {
  Message message{};
  Decoder decoder(bytes);
  decoder(message);
  if (!decoder.read_exactly()) return fail("a message on the agent's channel is malformed");
  return message;
}

}  // namespace mayfly::agent
