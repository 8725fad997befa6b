// The encoding for what Mayfly's own programs hand to each other and keep in caches. It is not JSON
// because arguments, variables and paths are bytes, and not always UTF-8.
//
// A number takes 8 bytes, and a string or a container comes behind its length. A structure lists its
// members once, in fields(), for both directions. The encoding has no version of its own.
#pragma once

#include <cstdint>
#include <cstring>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lib/base/result.h"

namespace mayfly::wire {

template <typename T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

// A vector, a set or a map.
template <typename T>
concept Container = requires(T items) {
  items.clear();
};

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
    if constexpr (Number<T>) {
      const auto wide = static_cast<std::uint64_t>(value);
      bytes.append(reinterpret_cast<const char*>(&wide), sizeof wide);
    } else if constexpr (Container<T>) {
      put(value.size());
      for (const auto& item : value) put(item);
    } else {
      const_cast<T&>(value).fields(*this);
    }
  }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  void put(const timespec& time) { (*this)(time.tv_sec, time.tv_nsec); }
  template <typename First, typename Second>
  void put(const std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
};

// The bytes may be hostile. An enum comes out as whatever number was sent, so its reader must check it.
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
    if constexpr (Number<T>) {
      value = static_cast<T>(number());
    } else if constexpr (Container<T>) {
      // A false count cannot exhaust our memory, because each item that is added consumes input.
      for (std::uint64_t left = number(); left > 0 && intact_; --left) add_item(value);
    } else {
      value.fields(*this);
    }
  }
  template <typename T>
  void add_item(T& items) {
    auto item = [] {
      if constexpr (requires { typename T::mapped_type; }) {
        return std::pair<typename T::key_type, typename T::mapped_type>{};
      } else {
        return typename T::value_type{};
      }
    }();
    get(item);
    items.insert(items.end(), std::move(item));
  }
  void get(std::string& text) { text = take(number()); }
  void get(timespec& time) { (*this)(time.tv_sec, time.tv_nsec); }
  template <typename First, typename Second>
  void get(std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void get(std::optional<T>& value) {
    if (number() != 0) get(*(value = T{}));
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
  if (!decoder.read_exactly()) return fail("a message is malformed");
  return message;
}

}  // namespace mayfly::wire
