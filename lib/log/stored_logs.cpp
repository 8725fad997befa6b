#include "lib/log/stored_logs.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/units.h"
#include "lib/store/store.h"

namespace mayfly {
namespace {

constexpr std::string_view log_suffix = ".jsonl";

// It has a folder for each tenant, and in that a symlink to each of the tenant's logs.
std::string marks_folder(const Home& home) { return home.data + "/tenant-logs"; }

}  // namespace

std::string logs_folder(const Home& home) { return home.data + "/logs"; }

std::string find_default_log(const Home& home, const std::string& id) {
  std::string found;
  for (const auto& name : names_in(logs_folder(home))) {
    if (name.ends_with(fmt::format("-{}.jsonl", id))) found = fmt::format("{}/{}", logs_folder(home), name);
  }
  return found;
}

std::string log_stamp(std::int64_t unix_ms) {
  std::string stamp = format_time(unix_ms);
  std::erase_if(stamp, [](char c) { return c == '-' || c == ':'; });
  return stamp;
}

Result<std::string> default_log_path(const Home& home, const std::string& id) {
  TRY(make_directories(logs_folder(home)));
  return fmt::format("{}/{}-{}.jsonl", logs_folder(home), log_stamp(unix_time_ms()), id);
}

std::vector<std::string> stored_logs(const Home& home) {
  std::vector<std::string> paths;
  for (const auto& name : names_in(logs_folder(home))) {
    if (name.ends_with(log_suffix)) paths.push_back(logs_folder(home) + "/" + name);
  }
  return paths;
}

std::string id_of_log(const std::string& path) {
  const std::string name = path.substr(0, path.size() - log_suffix.size());
  return name.substr(name.rfind('-') + 1);
}

Result<> mark_log(const Home& home, const std::string& tenant, const std::string& path) {
  const std::string folder = fmt::format("{}/{}", marks_folder(home), tenant);
  TRY(make_directories(folder));
  const std::string name = file_name(path);
  if (::symlink(("../../logs/" + name).c_str(), (folder + "/" + name).c_str()) != 0 && errno != EEXIST)
    return fail_errno("cannot mark a log in {}", folder);
  return {};
}

std::set<std::string> marked_logs(const Home& home) {
  std::set<std::string> marked;
  for (const auto& tenant : names_in(marks_folder(home))) {
    for (auto& name : names_in(fmt::format("{}/{}", marks_folder(home), tenant)))
      marked.insert(std::move(name));
  }
  return marked;
}

std::vector<StoredLog> logs_of(const Home& home, const std::string& tenant) {
  std::vector<StoredLog> logs;
  if (tenant.empty()) {
    const std::set<std::string> marked = marked_logs(home);
    for (const auto& path : stored_logs(home)) {
      if (!marked.contains(file_name(path))) logs.push_back({path, space_used(path)});
    }
    return logs;
  }
  const std::string folder = fmt::format("{}/{}", marks_folder(home), tenant);
  for (const auto& name : names_in(folder)) {
    const std::string path = fmt::format("{}/{}", logs_folder(home), name);
    if (exists(path)) {
      logs.push_back({path, space_used(path)});
    } else {
      ::unlink(fmt::format("{}/{}", folder, name).c_str());
    }
  }
  return logs;
}

std::uint64_t trim_logs(std::vector<StoredLog> oldest_first, std::uint64_t max_bytes,
                        const std::function<bool(const StoredLog&)>& remove) {
  std::uint64_t counted = 0;
  for (const StoredLog& log : oldest_first) counted += log.size;
  std::ranges::stable_sort(oldest_first, std::greater(),
                           [&](const StoredLog& log) { return log.size > max_bytes / 16 ? log.size : 0; });
  std::uint64_t kept = 0;
  for (const StoredLog& log : oldest_first) {
    if (counted <= max_bytes) break;
    counted -= log.size;
    if (!remove(log)) kept += log.size;
  }
  return counted + kept;
}

}  // namespace mayfly
