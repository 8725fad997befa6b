// The encoding for what Mayfly's own programs hand to each other and keep in caches. It is not JSON
// because arguments, variables and paths are bytes, and not always UTF-8.
//
// A number takes 8 bytes, and a string or a container comes behind its length. A structure lists its
// members once, in fields(), for both directions. The encoding has no version of its own, so what must
// outlast a release is written with lib/store/formats.h.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <cstring>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lib/base/result.h"

// Takes the place of fields() in a structure that is stored. The label and the members' names are written to
// disk, so they must never change. Members may be added, and put in any order. A structured binding needs a
// name for every member, so a list that lacks one does not compile.
#define MAYFLY_STORED(label, ...)                                                            \
  static constexpr ::mayfly::wire::FieldList field_list{label, #__VA_ARGS__};                \
  static void list_every_member(auto& self) { [[maybe_unused]] auto& [__VA_ARGS__] = self; } \
  void fields(auto& visit) {                                                                 \
    list_every_member(*this);                                                                \
    visit(__VA_ARGS__);                                                                      \
  }

namespace mayfly::wire {

struct FieldList {
  std::string_view label;
  std::string_view names;  // with commas between them
};

// Both ends are of one build, so a structure is its members in the order of its fields().
struct InOrder {
  void visit(auto& coder, auto& structure) { structure.fields(coder); }
};

// The parts of a file's status that tell whether it has changed.
void status_fields(auto& visit, auto& status) {
  visit(status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_size, status.st_mtim);
}

template <typename T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

// A vector, a set or a map.
template <typename T>
concept Container = requires(T items) {
  items.clear();
};

template <typename Layout = InOrder>
class Encoder {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }

  std::string bytes;
  Layout layout;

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
      layout.visit(*this, const_cast<T&>(value));
    }
  }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  void put(const timespec& time) { (*this)(time.tv_sec, time.tv_nsec); }
  void put(const struct stat& status) { status_fields(*this, status); }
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
template <typename Layout = InOrder>
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (get(values), ...);
  }

  bool read_exactly() const { return intact_ && rest_.empty(); }
  void refuse() { intact_ = false; }

  Layout layout;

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
      layout.visit(*this, value);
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
  void get(struct stat& status) { status_fields(*this, status); }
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
