#include "gateway/e2b/sandbox_info.h"

#include <cmath>

#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

// The SDKs refuse by themselves what later versions added: files' metadata, and entries in watches.
constexpr const char* envd_version = "0.5.7";

}  // namespace

Marks Marks::of(const api::SandboxInfo& sandbox) {
  const auto text = sandbox.labels.find(label);
  const Json saved = text == sandbox.labels.end() ? Json() : parse_json(text->second).value_or(Json());
  JsonObject fields(saved);
  Marks marks{fields.text("template").value_or(sandbox.image), fields.texts("metadata"),
              fields.boolean("public").value_or(false)};
  if (saved.is_object()) return marks;
  for (const auto& [key, value] : sandbox.labels) marks.metadata.push_back(key);
  return marks;
}

std::string Marks::text() const {
  return dump_json({{"template", template_id}, {"metadata", metadata}, {"public", is_public}});
}

std::string state_of(const api::SandboxInfo& sandbox) {
  if (sandbox.error || sandbox.state == "ending") return "";
  return sandbox.state == "paused" ? "paused" : "running";
}

Json describe_listed(const api::SandboxInfo& sandbox) {
  const Marks marks = Marks::of(sandbox);
  Json metadata = Json::object();
  for (const auto& key : marks.metadata)
    metadata[key] = sandbox.labels.contains(key) ? sandbox.labels.at(key) : "";
  const Json& limits = sandbox.limits;
  const std::int64_t left = sandbox.expires_in_ms.value_or(sandbox.remaining_ms);
  return {{"sandboxID", sandbox.id},
          {"clientID", "mayfly"},
          {"templateID", marks.template_id},
          {"alias", marks.template_id},
          {"envdVersion", envd_version},
          {"state", state_of(sandbox)},
          {"startedAt", format_time(sandbox.started_ms)},
          {"endAt", format_time(unix_time_ms() + left)},
          {"cpuCount", std::lround(std::ceil(limits.at("cpus").get<double>()))},
          {"memoryMB", limits.at("memory").get<std::uint64_t>() / MiB},
          {"diskSizeMB", limits.at("disk").get<std::uint64_t>() / MiB},
          {"metadata", metadata}};
}

}  // namespace mayfly::gateway::e2b
