// What a fuzz target is made of. Each defines seeds() and run(); target.cpp joins them to libFuzzer.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/fd.h"

// A property that no input may break.
#define EXPECT(...) ((__VA_ARGS__) ? void() : ::mayfly::fuzz::broken(#__VA_ARGS__, __FILE__, __LINE__))

namespace mayfly::fuzz {

// Reads an input from the front. Past its end there are zeros.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view bytes(std::size_t most) {
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view rest() { return bytes(rest_.size()); }

  template <typename T>
  T take() {
    T value{};
    bytes(sizeof value).copy(writable_bytes_of(value).data(), sizeof value);
    return value;
  }
  std::uint8_t byte() { return take<std::uint8_t>(); }

  // Up to the next `separator`. Unlike a length in front, that survives insertions.
  std::string_view part() {
    const std::string_view taken = bytes(rest_.find(separator));
    bytes(separator.size());
    return taken;
  }
  static constexpr std::string_view separator = "\xfe\xfd";

 private:
  std::string_view rest_;
};

// These write what Input reads.
template <typename... T>
std::string pack(const T&... values) {
  return (std::string() += ... += bytes_of(values));
}
inline std::string byte(int value) { return {static_cast<char>(value)}; }
inline std::string part(std::string_view text) { return std::string(text).append(Input::separator); }

// Valid inputs that between them reach every feature. They are code so that they follow the formats.
std::vector<std::string> seeds();
void run(Input input);

[[noreturn]] void broken(const char* property, const char* file, int line);

// A private folder that lasts as long as the process.
const std::string& scratch();

// A descriptor from which these bytes can be read, and then the end.
Fd file_of(std::string_view bytes);

// Runs `work` with these bytes on standard input, and returns what it wrote to standard output.
std::string output_of(const std::function<void()>& work, std::string_view input = "");

// Like file_of(), but a socket, with `peer` kept open so that it can be written to.
Fd socket_of(std::string_view bytes, Fd& peer);

}  // namespace mayfly::fuzz
