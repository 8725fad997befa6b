#include "lib/log/log_manifests.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/lines.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/store/store.h"

namespace mayfly {
namespace {

constexpr std::size_t least_stored_bytes = 8 * KiB;
constexpr std::size_t lines_per_piece = 1024;  // on average
constexpr std::size_t full_piece_bytes = MiB;  // it ends with the line that passes this

std::size_t size_of_first_piece(std::string_view lines) {
  for (std::size_t size = 0;;) {
    const std::size_t end = std::min(lines.find('\n', size), lines.size() - 1) + 1;
    const bool is_cut = stable_hash(lines.substr(size, end - size)) % lines_per_piece == 0;
    if (is_cut || end >= std::min(lines.size(), full_piece_bytes)) return end;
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

// A log may come from anywhere, so its names must not lead out of the folder.
Result<std::string> read_piece(const std::string& folder, const std::string& name) {
  if (name.size() != 64 || !from_hex(name)) return fail("'{:.100}' is not the name of a piece", name);
  std::string lines = TRY(read_file(folder + "/" + name, 2 * full_piece_bytes));
  if (sha256(lines) != name) return fail("{}/{} is damaged", folder, name);
  return lines;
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
    const std::string_view piece = lines.substr(0, size_of_first_piece(lines));
    lines.remove_prefix(piece.size());
    const std::string path = folder_ + "/" + names.emplace_back(sha256(piece));
    const bool is_there =
        ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0 && read_file(path, piece.size()) == piece;
    if (!is_there) TRY(replace_file(path, piece));
  }
  return names;
}

void LogManifests::record(BoundaryLog& log, LogEvent event, std::string_view lines) const {
  const auto refer = [&]() -> Result<> {
    TRY(make_directories(folder_));
    const Fd folder = TRY(open_file(folder_, O_RDONLY | O_DIRECTORY));
    TRY(check(TEMP_FAILURE_RETRY(::flock(folder.get(), LOCK_SH)), "cannot lock {}", folder_));
    const auto pieces = TRY(store(lines));
    log.record(LogEvent::manifest,
               {{"version", log_manifest_version}, {"of", name_of(event)}, {"pieces", pieces}});
    return {};
  };
  if (lines.size() < least_stored_bytes || !refer()) log.record_lines(event, lines);
}

Result<> LogManifests::expand(std::string_view line, const Take& take) const {
  const auto reference = reference_in(line);
  if (!reference || reference->contains("error")) return take(std::string(line) + "\n");
  JsonObject fields(*reference);
  const auto quoted = [&](const char* key) { return quote_json(fields.text(key).value_or("")); };
  const std::string start =
      fmt::format(R"({{"time":{},"sandbox":{},"event":{},)", quoted("time"), quoted("sandbox"), quoted("of"));
  const bool is_known = fields.integer("version", 0) == log_manifest_version;
  for (const auto& name : fields.texts("pieces")) {
    const auto piece =
        is_known ? read_piece(folder_, name) : fail("its format is newer than this Mayfly reads");
    std::string records;
    if (piece) {
      for (const auto object : split_lines(*piece))
        records.append(start).append(object.substr(object.empty() ? 0 : 1)).append("\n");
    } else {
      records =
          fmt::format(R"({{"time":{},"sandbox":{},"event":"manifest","of":{},"pieces":[{}],"error":{}}}{})",
                      quoted("time"), quoted("sandbox"), quoted("of"), quote_json(name),
                      quote_json(piece.error().message), '\n');
    }
    TRY(take(records));
  }
  return {};
}

Result<Fd> LogManifests::lock_out_writers() const { return make_locked_directory(folder_); }

Result<std::uint64_t> LogManifests::add_needed(const std::string& log, std::set<std::string>& needed) const {
  std::uint64_t size = 0;
  const auto take = [&](std::string_view line) -> Result<> {
    const auto reference = reference_in(line);
    if (!reference) return {};
    for (const auto& name : JsonObject(*reference).texts("pieces")) {
      if (needed.insert(name).second && from_hex(name)) size += space_used(folder_ + "/" + name);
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
  std::uint64_t freed = 0;
  for (const auto& name : list_directory(folder_).value_or(std::vector<std::string>())) {
    const std::string path = folder_ + "/" + name;
    struct stat status {};
    if (!needed.contains(name) && ::stat(path.c_str(), &status) == 0 &&
        std::chrono::system_clock::from_time_t(status.st_mtime) <= since && ::unlink(path.c_str()) == 0)
      freed += status.st_size;
  }
  return freed;
}

}  // namespace mayfly
