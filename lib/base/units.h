// Numbers, sizes and durations as people type and read them.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/base/deadline.h"
#include "lib/base/result.h"

namespace mayfly {

inline constexpr std::uint64_t KiB = 1024;
inline constexpr std::uint64_t MiB = 1024 * KiB;
inline constexpr std::uint64_t GiB = 1024 * MiB;

// Empty unless all of the text is one number that fits.
template <typename T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The number after `key` at the start of a line, as in /proc/meminfo and cgroup files.
std::optional<std::uint64_t> keyed_number(std::string_view text, std::string_view key);

// "512M", "512mb", "0.5GiB". Every unit is binary; a bare number is bytes.
Result<std::uint64_t> parse_size(std::string_view text);

// "90s", "1h30m", "250ms", "1.5h", "7d". A bare number is seconds.
Result<Duration> parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(Duration duration);

// RFC 3339, in UTC and with milliseconds.
std::string format_time(std::int64_t unix_ms);

}  // namespace mayfly
