#include "lib/log/log_manifests.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/lines.h"
#include "lib/base/sha256.h"
#include "lib/base/units.h"

namespace mayfly {
namespace {

constexpr std::size_t least_stored_bytes = 8 * KiB;
constexpr std::size_t lines_per_segment = 1024;  // on average
constexpr std::size_t full_segment_bytes = MiB;  // it ends with the line that passes this

std::size_t size_of_first_segment(std::string_view lines) {
  for (std::size_t size = 0;;) {
    const std::size_t end = std::min(lines.find('\n', size), lines.size() - 1) + 1;
    const bool is_cut = stable_hash(lines.substr(size, end - size)) % lines_per_segment == 0;
    if (is_cut || end >= std::min(lines.size(), full_segment_bytes)) return end;
    size = end;
  }
}

// Empty unless the line is a `manifest` record. A label may have the same words, so the line is parsed too.
std::optional<Json> reference_in(std::string_view line) {
  if (line.find(R"("event":"manifest")") == std::string_view::npos) return std::nullopt;
  auto record = parse_json(line);
  if (!record || JsonObject(*record).text("event") != "manifest") return std::nullopt;
  return std::optional<Json>(std::in_place, std::move(*record));
}

}  // namespace

Result<LogManifests> LogManifests::for_log(const std::string& path) {
  const std::string folder = parent_path(real_path(path).value_or("/"));
  if (file_name(folder) == "logs" && exists(folder + "/../manifests"))
    return LogManifests(folder + "/../manifests");
  return LogManifests(TRY(Home::open()));
}

Result<std::vector<std::string>> LogManifests::store(std::string_view lines) const {
  std::vector<std::string> names;
  while (!lines.empty()) {
    const std::string_view segment = lines.substr(0, size_of_first_segment(lines));
    lines.remove_prefix(segment.size());
    names.push_back(TRY(segments_.add(segment)));
  }
  return names;
}

void LogManifests::record(BoundaryLog& log, LogEvent event, std::string_view lines) const {
  const auto refer = [&]() -> Result<> {
    TRY(make_directories(segments_.folder()));
    const Fd held = TRY(hold_directory(segments_.folder()));
    const auto segments = TRY(store(lines));
    log.record(LogEvent::manifest,
               {{"version", log_manifest_version}, {"of", name_of(event)}, {"pieces", segments}});
    return {};
  };
  if (lines.size() < least_stored_bytes || !refer()) log.record_lines(event, lines);
}

Result<> LogManifests::expand(std::string_view line, const Take& take) const {
  const auto reference = reference_in(line);
  if (!reference || reference->contains("error")) return take(std::string(line) + "\n");
  JsonObject fields(*reference);
  const auto start_of = [&](const std::string& event) {
    return first_fields(fields.text("time").value_or(""), fields.text("sandbox").value_or(""), event);
  };
  const std::string event = fields.text("of").value_or("");
  const bool is_known = fields.integer("version", 0) == log_manifest_version;
  for (const auto& name : fields.texts("pieces")) {
    const auto segment = is_known ? segments_.read(name, 2 * full_segment_bytes)
                                  : fail("its format is newer than this Mayfly reads");
    if (segment) {
      TRY(take(complete_records(start_of(event), *segment)));
    } else {
      const Json failure{{"of", event}, {"pieces", Json::array({name})}, {"error", segment.error().message}};
      TRY(take(complete_records(start_of("manifest"), dump_json(failure))));
    }
  }
  return {};
}

Result<Fd> LogManifests::lock_out_writers() const { return make_locked_directory(segments_.folder()); }

Result<std::uint64_t> LogManifests::add_needed(const std::string& log, std::set<std::string>& needed) const {
  std::uint64_t size = 0;
  const auto take = [&](std::string_view line) -> Result<> {
    const auto reference = reference_in(line);
    if (!reference) return {};
    for (const auto& name : JsonObject(*reference).texts("pieces")) {
      if (needed.insert(name).second && is_sha256(name)) size += space_used(segments_.path_of(name));
    }
    return {};
  };
  const Fd file = TRY(open_file(log, O_RDONLY));
  LineSplitter lines(32 * MiB);
  std::string chunk(64 * KiB, '\0');
  // A line that is too long to be read is no reference.
  while (const std::size_t count = TRY(read_some(file.get(), chunk)))
    (void)lines.feed({chunk.data(), count}, take);
  return size;
}

std::uint64_t LogManifests::sweep(const std::set<std::string>& needed,
                                  std::chrono::system_clock::time_point since) const {
  const std::int64_t since_ns = std::chrono::nanoseconds(since.time_since_epoch()).count();
  return segments_.keep_only([&](const StoredEntry& segment) {
    return needed.contains(segment.name) || segment.used_ns > since_ns;
  });
}

}  // namespace mayfly
