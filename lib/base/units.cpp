#include "lib/base/units.h"

#include <array>
#include <cmath>

#include "lib/base/text.h"

namespace mayfly {
namespace {

struct Quantity {
  std::optional<double> number;
  std::string unit;
};

// Takes one number, and the letters after it, off the front of the text.
Quantity take_quantity(std::string_view& text) {
  const auto take = [&](std::string_view allowed) {
    const auto part = text.substr(0, text.find_first_not_of(allowed));
    text = trim(text.substr(part.size()));
    return part;
  };
  const auto number = parse_number<double>(take("0123456789."));
  return {number, std::string(take("abcdefghijklmnopqrstuvwxyz"))};
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const auto power = std::string_view("kmgt").find(unit[0]);
  const auto rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib"))
    return {};
  return std::pow(1024.0, power + 1);
}

std::optional<double> milliseconds_per(std::string_view unit) {
  if (unit == "ms") return 1;
  if (unit == "s" || unit == "sec") return 1e3;
  if (unit == "m" || unit == "min") return 60e3;
  if (unit == "h") return 3600e3;
  if (unit == "d") return 86400e3;
  return std::nullopt;
}

}  // namespace

std::optional<std::uint64_t> keyed_number(std::string_view text, std::string_view key) {
  for (const auto line : split_lines(text)) {
    if (line.starts_with(key) && line.substr(key.size()).starts_with(' ')) {
      return parse_number<std::uint64_t>(split(trim(line.substr(key.size())), ' ').front());
    }
  }
  return std::nullopt;
}

Result<std::uint64_t> parse_size(std::string_view text) {
  const std::string lower = to_lower(trim(text));
  std::string_view rest = lower;
  const auto [number, unit] = take_quantity(rest);
  const auto scale = bytes_per(unit);
  if (!number || !scale || !rest.empty()) return fail("'{}' is not a size such as 512M or 2G", text);
  if (*number * *scale > 0x1p60) return fail("the size '{}' is too large", text);
  return static_cast<std::uint64_t>(std::llround(*number * *scale));
}

Result<Duration> parse_duration(std::string_view text) {
  const std::string lower = to_lower(trim(text));
  std::string_view rest = lower;
  double total = 0;
  bool first = true;
  do {
    const auto [number, unit] = take_quantity(rest);
    const auto scale = milliseconds_per(unit.empty() && first && rest.empty() ? "s" : unit);
    if (!number || !scale) return fail("'{}' is not a duration such as 90s or 1h30m", text);
    total += *number * *scale;
    first = false;
  } while (!rest.empty());
  if (total > 3650 * 86400e3) return fail("the duration '{}' is over ten years", text);
  return Duration(std::llround(total));
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < KiB) return fmt::format("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  double value = static_cast<double>(bytes) / 1024;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return fmt::format("{:g} {}", std::round(value * 10) / 10, units[unit]);
}

std::string format_duration(Duration duration) {
  const auto ms = duration.count();
  if (ms < 1000) return fmt::format("{}ms", ms);
  if (ms < 60'000) return fmt::format("{:g}s", std::round(static_cast<double>(ms) / 100) / 10);
  const auto seconds = (ms + 500) / 1000;
  std::string text;
  if (seconds >= 3600) text += fmt::format("{}h", seconds / 3600);
  if (seconds / 60 % 60 != 0) text += fmt::format("{}m", seconds / 60 % 60);
  if (seconds % 60 != 0) text += fmt::format("{}s", seconds % 60);
  return text;
}

// The C library would read the host's time zone, which a confined process cannot open.
std::string format_time(std::int64_t unix_ms) {
  using namespace std::chrono;
  const sys_time<milliseconds> time{milliseconds(unix_ms)};
  const year_month_day date(floor<days>(time));
  const hh_mm_ss clock(time - floor<days>(time));
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     clock.subseconds().count());
}

}  // namespace mayfly
