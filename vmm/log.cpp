#include "vmm/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly::vmm {
namespace {

constexpr std::array<std::string_view, 6> level_names = {"off", "error", "warning", "info", "debug", "trace"};
constexpr std::array<std::string_view, 6> level_labels = {"", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"};

// Not gmtime(), which reads the time zone's files.
std::string timestamp() {
  using namespace std::chrono;
  const auto now = floor<microseconds>(system_clock::now());
  const year_month_day date(floor<days>(now));
  const hh_mm_ss time(now - floor<days>(now));
  return fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()}, time.hours().count(), time.minutes().count(),
                     time.seconds().count(), time.subseconds().count());
}

}  // namespace

Result<> Log::configure(JsonObject fields, Opener& opener) {
  const auto path = fields.text("log_path");
  const auto level_name = fields.text("level");
  const auto shows_level = fields.boolean("show_level");
  const auto shows_origin = fields.boolean("show_log_origin");
  const auto module = fields.text("module");
  const auto* level = std::ranges::find(level_names, to_lower(level_name.value_or("info")));
  if (level == level_names.end())
    fields.refuse("level", "expected Off, Error, Warning, Info, Debug or Trace");
  if (module && *module != "api" && *module != "vm" && !module->empty())
    fields.refuse("module", "expected api or vm");
  TRY(fields.finish());

  if (path) sink_ = TRY(opener.sink("log_path", *path));
  if (level_name) level_ = static_cast<Level>(level - level_names.begin());
  shows_level_ = shows_level.value_or(shows_level_);
  shows_origin_ = shows_origin.value_or(shows_origin_);
  module_ = module.value_or(module_);
  return {};
}

void Log::write(Level level, std::string_view module, std::string_view message, const char* file,
                int line) const {
  if (!sink_ || level > level_ || !module.starts_with(module_)) return;
  std::string label = fmt::format("{}:{}", instance_id_, module);
  if (shows_level_) label += fmt::format(":{}", level_labels[static_cast<std::size_t>(level)]);
  if (shows_origin_) label += fmt::format(":{}:{}", file_name(file), line);
  write_line(sink_, fmt::format("{} [{}] {}", timestamp(), printable(label), printable(message)));
}

void write_line(const Fd& sink, const std::string& line) {
  const std::string text = line + "\n";
  [[maybe_unused]] const ssize_t written = ::write(sink.get(), text.data(), text.size());
}

}  // namespace mayfly::vmm
