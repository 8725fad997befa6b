#include "workspace/file_log.h"

#include <algorithm>
#include <array>

#include "lib/base/text.h"
#include "lib/log/log_manifests.h"

namespace mayfly::workspace {
namespace {

// Builds records of one event by hand, since a mount may need a million.
class Records {
 public:
  Records(BoundaryLog& log, LogEvent event, std::size_t batch_bytes = 64 * KiB)
      : log_(log), event_(event), batch_bytes_(batch_bytes) {}
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  ~Records() { flush(); }

  Records& start(std::string_view path) {
    if (lines_.size() >= batch_bytes_) flush();
    lines_ += lines_.empty() ? "{\"path\":" : "}\n{\"path\":";
    quote(path);
    // JSON cannot hold every name that a filesystem can.
    return is_utf8(path) ? *this : text("path_hex", to_hex(path));
  }

  // Omits an empty one.
  Records& text(std::string_view key, std::string_view value) {
    if (value.empty()) return *this;
    lines_.append(",\"").append(key).append("\":");
    quote(value);
    return *this;
  }

  Records& flag(std::string_view key, bool value) {
    lines_.append(",\"").append(key).append(value ? "\":true" : "\":false");
    return *this;
  }

  Records& kind(Kind kind) {
    static constexpr std::array<std::string_view, 4> names = {"directory", "", "symlink", "special"};
    return text("type", names.at(static_cast<std::size_t>(kind)));
  }

  Records& content(const Node& node) {
    kind(node.kind).text("target", node.target);
    if (!node.sha256.empty()) lines_.append(",\"size\":").append(std::to_string(node.size));
    return text("sha256", node.sha256);
  }

  Records& change(const Change& change) {
    if (!change.after) return text("change", "deleted").kind(change.before->kind);
    return text("change", change.before ? "modified" : "added").content(*change.after);
  }

  void expect(std::size_t count) { lines_.reserve(std::min(batch_bytes_, count * 256)); }

  Result<> write_ahead() { return log_.record_ahead(event_, take_lines()); }
  void write_by_reference(const Home& home) { LogManifests(home).record(log_, event_, take_lines()); }

 private:
  std::string take_lines() { return lines_.empty() ? "" : std::exchange(lines_, {}) + "}\n"; }

  void quote(std::string_view value) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
    if (std::all_of(value.begin(), value.end(), is_plain)) {
      lines_.append("\"").append(value).append("\"");
    } else {
      lines_ += quote_json(value);
    }
  }

  void flush() {
    if (!lines_.empty()) log_.record_lines(event_, lines_.append("}\n"));
    lines_.clear();
  }

  BoundaryLog& log_;
  LogEvent event_;
  std::size_t batch_bytes_;
  std::string lines_;
};

using PathsByReason = std::map<Reason, std::vector<std::string>>;

std::vector<std::string> summarize(const PathsByReason& withheld, std::string_view from) {
  std::vector<std::string> notes;
  for (const auto& [reason, paths] : withheld) {
    const ReasonText text = describe(reason);
    if (text.phrase.empty()) continue;
    notes.push_back(fmt::format("withheld {} from the {}: {}{}", text.phrase, from, name_some(paths),
                                text.can_include ? " (--include lets one through)" : ""));
  }
  return notes;
}

// Whether a change needs no record of its own. A folder that is added or removed along with entries in it is
// implied by their records.
bool is_implied(const Changes& changes, const std::string& path, const Change& change) {
  if (change.incidental) return true;
  if ((change.before && change.after) || !(change.after ? change.after : change.before)->is_directory()) {
    return false;
  }
  const auto next = changes.lower_bound(path + "/");
  return next != changes.end() && next->first.starts_with(path + "/") && !next->second.held_with_folder;
}

// None if the change goes ahead whole, or if another's record speaks for it.
Reason reason_to_tell(const Changes& changes, const std::string& path, const Change& change) {
  const Reason reason = change.goes_ahead() && change.made_plain ? Reason::git_config : change.held;
  const bool is_silent = reason == Reason::none || reason == Reason::mount_point || change.held_with_folder;
  return is_silent || is_implied(changes, path, change) ? Reason::none : reason;
}

// `git init` makes a dozen of these, and git never runs them.
bool is_sample_hook(const std::string& path, Reason reason) {
  return reason == Reason::git_hook && path.ends_with(".sample");
}

}  // namespace

std::string name_some(const std::vector<std::string>& paths) {
  const std::size_t named = std::min<std::size_t>(paths.size(), 4);
  const std::string names = join(std::span(paths).first(named), ", ");
  return named == paths.size() ? names : fmt::format("{} and {} more", names, paths.size() - named);
}

std::vector<std::string> paths_in_conflict(const Mount& mount, const Changes& changes) {
  std::set<std::string> paths;
  for (const auto& [path, change] : changes) {
    if (change.held == Reason::conflict && !change.incidental)
      paths.insert(mount.guest_path(change.git_dir.value_or(path)));
  }
  return {paths.begin(), paths.end()};
}

void log_packed(BoundaryLog& log, const Mount& mount, const Manifest& manifest, const Home* home) {
  const std::size_t batch_bytes = home == nullptr ? 64 * KiB : SIZE_MAX;
  Records withheld(log, LogEvent::file_withheld, batch_bytes);
  Records entered(log, LogEvent::file_in, batch_bytes);
  entered.expect(manifest.nodes.size());
  for (const auto& [path, node] : manifest.nodes) {
    if (!node.is_directory()) entered.start(mount.guest_path(path)).content(node);
  }
  for (const auto& [path, why] : manifest.withheld) {
    if (why.reason == Reason::mount_point) continue;
    withheld.start(mount.guest_path(path)).text("direction", "in").text("reason", describe(why.reason).name);
  }
  if (home == nullptr) return;
  entered.write_by_reference(*home);
  withheld.write_by_reference(*home);
}

void log_reads(BoundaryLog& log, const std::vector<std::string>& paths, ReadFacts facts, const Home* home) {
  Records read(log, LogEvent::file_read, home == nullptr ? 64 * KiB : SIZE_MAX);
  for (const auto& path : paths) {
    read.start(path);
    if (!facts.is_certain) read.flag("certain", false);
    if (facts.is_inherited) read.flag("inherited", true);
  }
  if (home != nullptr) read.write_by_reference(*home);
}

std::vector<std::string> summarize_packed(const Mount& mount, const Manifest& manifest) {
  PathsByReason withheld;
  for (const auto& [path, why] : manifest.withheld) {
    if (why.reason != Reason::excluded) withheld[why.reason].push_back(mount.guest_path(path));
  }
  return summarize(withheld, "task");
}

std::vector<std::string> summarize_withheld(const Mount& mount, const Changes& changes) {
  PathsByReason summary;
  for (const auto& [path, change] : changes) {
    const Reason reason = reason_to_tell(changes, path, change);
    if (reason != Reason::none && !is_sample_hook(path, reason))
      summary[reason].push_back(mount.guest_path(path));
  }
  return summarize(summary, "host");
}

Result<> log_changes(BoundaryLog& log, LogEvent event, const Mount& mount, const Changes& changes,
                     const std::string& review) {
  Records crossing(log, event, SIZE_MAX);
  for (const auto& [path, change] : changes) {
    if (change.goes_ahead() && !is_implied(changes, path, change))
      crossing.start(mount.guest_path(path)).change(change).text("kept_in", review);
  }
  return crossing.write_ahead();
}

void log_not_brought(BoundaryLog& log, const Mount& mount, const Changes& changes) {
  Records withheld(log, LogEvent::file_withheld);
  for (const auto& path : paths_in_conflict(mount, changes))
    withheld.start(path).text("direction", "in").text("reason", describe(Reason::conflict).name);
}

std::vector<std::string> log_left_behind(BoundaryLog& log, const Mount& mount, const LeftBehind& paths) {
  Records withheld(log, LogEvent::file_withheld);
  PathsByReason summary;
  for (const auto& [marked, reason] : paths) {
    const std::string path = mount.guest_path(split_folder_mark(marked).first);
    withheld.start(path).text("direction", "out").text("reason", describe(reason).name);
    summary[reason].push_back(path);
  }
  std::vector<std::string> notes;
  for (const auto& [reason, in_guest] : summary) {
    notes.push_back(fmt::format("{} paths stayed in the sandbox: {} (--include lets one through)",
                                describe(reason).name, name_some(in_guest)));
  }
  return notes;
}

Result<> OutputRecorder::record_ahead(BoundaryLog& log, const Mount& mount, const Changes& changes,
                                      const std::string& review) {
  for (const auto& [path, change] : changes) {
    if (change.goes_ahead() && !is_implied(changes, path, change)) told_.erase(path);
  }
  return log_changes(log, LogEvent::file_out, mount, changes, review);
}

bool OutputRecorder::is_news(const std::string& path, const std::string& what) {
  return std::exchange(told_[path], what) != what;
}

std::vector<std::string> OutputRecorder::record_withheld(BoundaryLog& log, const Mount& mount,
                                                         const Report& report, const Folders& folders) {
  Records withheld(log, LogEvent::file_withheld);
  PathsByReason summary;
  for (const auto& [path, change] : report.changes) {
    const Reason reason = reason_to_tell(report.changes, path, change);
    if (reason == Reason::none) continue;
    const std::string version = change.after ? change.after->sha256 : "deleted";
    if (!is_news(path, fmt::format("{} {}", describe(reason).name, version))) continue;
    const std::string in_guest = mount.guest_path(path);
    withheld.start(in_guest).text("direction", "out").text("reason", describe(reason).name);
    if (!change.goes_ahead()) withheld.change(change);
    if (report.kept && (reason == Reason::conflict || reason == Reason::lost))
      withheld.text("kept_in", folders.kept);
    if (report.kept_withheld && is_kept_as_withheld(reason) && reason != Reason::special_file)
      withheld.text("kept_in", folders.withheld);
    if (!is_sample_hook(path, reason)) summary[reason].push_back(in_guest);
  }
  for (const auto& [path, why] : report.refused) {
    if (is_news(path, why))
      withheld.start(mount.guest_path(path))
          .text("direction", "out")
          .text("reason", "lost")
          .text("error", why);
  }
  Records committed(log, LogEvent::file_committed);
  for (const auto& [path, commit, reason] : report.committed)
    committed.start(path).text("commit", commit).text("reason", describe(reason).name);

  auto notes = summarize(summary, "host");
  if (!notes.empty() && report.kept_withheld) notes.push_back("what was withheld is in " + folders.withheld);
  return notes;
}

}  // namespace mayfly::workspace
