#include "cli/agent/summary.h"

#include <ranges>

#include "cli/agent/guest_home.h"
#include "cli/log/reader.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/git/names.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_named = 8;

std::string list_of(const auto& names) {
  Words first;
  for (const auto& name : names | std::views::take(max_named)) first.push_back(fmt::format("{:.200}", name));
  const std::size_t more = names.size() - first.size();
  return join(first, ", ") + (more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

// A live mount logs each step, so a file that came and went is there too.
void SessionSummary::add_change(const std::string& path, const std::string& change) {
  if (("/" + path).find("/.git/") != std::string::npos || is_within(path, workspace::linked_git_folder)) {
    has_git_changed_ = true;
    return;
  }
  const auto known = is_new_.emplace(path, change == "added").first;
  if (change == "deleted" && known->second) is_new_.erase(known);
}

void SessionSummary::add(const Json& record) {
  const std::string event = field_text(record, "event");
  const std::string whole = field_text(record, "path");
  const std::string path(workspace::path_under(whole, project_).value_or(whole));
  if (event == "file_out" && !is_within(whole, conversations_place))
    add_change(path, field_text(record, "change"));
  if (event == "file_out") unapplied_.erase(path);
  if (event == "file_withheld" && field_text(record, "direction") == "out") {
    const std::string reason = field_text(record, "reason");
    if (workspace::among(reason, "conflict lost")) {
      unapplied_.insert(path);
    } else if (!workspace::among(reason, "ignored excluded git_housekeeping")) {
      withheld_.insert(path);
    }
  }
  if (!is_traffic(event) || event == "secret_use") return;
  const std::string host = field_text(record, "host");
  if (field_text(record, "decision") == "deny") {
    denied_.insert(event == "request" ? host + whole : host);
  } else if (event == "connect") {
    contacted_.insert(host);
  }
}

Words SessionSummary::lines() const {
  Words lines{"changed: " + (is_new_.empty() ? "no file" : list_of(is_new_ | std::views::keys)) +
                  (has_git_changed_ ? "; git's state" : ""),
              "contacted: " + (contacted_.empty() ? "no host" : list_of(contacted_))};
  if (!denied_.empty()) lines.push_back("denied: " + list_of(denied_));
  if (!withheld_.empty()) lines.push_back("withheld: " + list_of(withheld_));
  if (!unapplied_.empty()) lines.push_back("could not be written back: " + list_of(unapplied_));
  return lines;
}

}  // namespace mayfly::cli
