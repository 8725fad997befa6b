// The kinds of record in a boundary log. docs/boundary-log.md has their fields.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace mayfly {

// Each is written under its name here, so a released name never changes.
// clang-format off
#define MAYFLY_LOG_EVENTS(EVENT) \
  EVENT(start) EVENT(file_in) EVENT(manifest) EVENT(file_out) \
  EVENT(file_withheld) EVENT(file_shown) EVENT(disk_in) EVENT(changes_out) \
  EVENT(update_in) EVENT(writeback_resumed) EVENT(file_committed) EVENT(dns) \
  EVENT(connect) EVENT(request) EVENT(secret_use) EVENT(exec_start) \
  EVENT(exec) EVENT(attach) EVENT(inbound) EVENT(fs) \
  EVENT(policy) EVENT(checkpoint) EVENT(limit) EVENT(end) \
  EVENT(file_read) EVENT(mount_sent)
// clang-format on

#define MAYFLY_ENUMERATOR(name) name,
enum class LogEvent { MAYFLY_LOG_EVENTS(MAYFLY_ENUMERATOR) };
#undef MAYFLY_ENUMERATOR

#define MAYFLY_NAME(name) #name,
inline constexpr auto log_event_names = std::to_array<std::string_view>({MAYFLY_LOG_EVENTS(MAYFLY_NAME)});
#undef MAYFLY_NAME

constexpr std::string_view name_of(LogEvent event) {
  return log_event_names[static_cast<std::size_t>(event)];
}

constexpr std::optional<LogEvent> log_event_named(std::string_view name) {
  const auto* found = std::find(log_event_names.begin(), log_event_names.end(), name);
  if (found == log_event_names.end()) return std::nullopt;
  return static_cast<LogEvent>(found - log_event_names.begin());
}

}  // namespace mayfly
