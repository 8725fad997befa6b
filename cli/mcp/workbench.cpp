#include "cli/mcp/workbench.h"

#include <nlohmann/json.hpp>

#include "cli/log_reader.h"
#include "cli/remote/body.h"

namespace mayfly::cli {

Result<std::string> Workbench::sandbox(Words& notes, const WaitLimit& limit) {
  if (hold_) {
    const auto known = pool_.call("GET", sandbox_target(id_), "", limit);
    if (!known && reached_wait_limit(known.error())) return Failure(known.error());
    if (known && field_text(*known, "state") != "ending") return id_;
    close(notes);
    notes.emplace_back(
        "the last sandbox has ended, so this is a new one: processes, and files outside writable mounts, are "
        "gone");
  }
  Json body = TRY(sandbox_body(plan_));
  // A --changes-to folder holds one sandbox's changes, so later sandboxes get FOLDER-2, FOLDER-3 and so on.
  if (std::string folder = field_text(body, "changes_to"); made_ > 0 && !folder.empty()) {
    while (folder.ends_with('/')) folder.pop_back();
    body["changes_to"] = fmt::format("{}-{}", folder, made_ + 1);
  }
  const Json created = TRY(pool_.call("POST", "/v1/sandboxes", encode_body(std::move(body)), limit));
  ++made_;
  id_ = field_text(created, "id");
  hold_ = TRY(pool_.open("POST", sandbox_target(id_, "/hold")));
  std::ranges::move(notes_in(created), std::back_inserter(notes));
  return id_;
}

bool Workbench::close(Words& notes) {
  if (!hold_) return true;
  auto end = pool_.call("DELETE", sandbox_target(id_));
  // If the sandbox had already ended, its final report is the answer to the /hold request.
  if (!end) end = hold_->receive_json({after(std::chrono::seconds(5)), -1});
  hold_.reset();
  if (!end) {
    notes.push_back("the sandbox's changes may be lost: " + end.error().message);
    return false;
  }
  std::ranges::move(notes_in(*end), std::back_inserter(notes));
  return field_text(*end, "writeback") == "complete";
}

}  // namespace mayfly::cli
