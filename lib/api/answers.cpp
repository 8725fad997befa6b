#include "lib/api/answers.h"

#include "lib/base/base64.h"
#include "lib/base/text.h"

namespace mayfly::api {

void to_json(Json& object, const SandboxInfo& sandbox) {
  if (!sandbox.error) return mayfly::to_json(object, sandbox);
  object = {{"id", sandbox.id}, {"state", sandbox.state}, {"error", *sandbox.error}};
  write_field(object, "name", sandbox.name);
}

void to_json(Json& object, const CheckpointInfo& checkpoint) {
  if (!checkpoint.error) return mayfly::to_json(object, checkpoint);
  object = {{"id", checkpoint.id}, {"error", *checkpoint.error}};
  write_field(object, "name", checkpoint.name);
}

std::string kind_of(const Json& event) { return JsonObject(event).text("event").value_or(""); }

// Output with NULs goes as base64, because JSON spends six bytes on each NUL.
OutputEvent output_event(std::string stream, std::string_view bytes) {
  if (bytes.find('\0') == std::string_view::npos && is_utf8(bytes))
    return {.event = std::move(stream), .text = std::string(bytes)};
  return {.event = std::move(stream), .base64 = to_base64(bytes)};
}

std::string bytes_in(OutputEvent event) {
  return event.text ? *std::move(event.text) : from_base64(event.base64.value_or("")).value_or("");
}

bool has_labels(const SandboxInfo& sandbox, const Lines& wanted) {
  return std::ranges::all_of(wanted, [&](const std::string& label) {
    const auto found = sandbox.labels.find(label.substr(0, label.find('=')));
    return found != sandbox.labels.end() &&
           (label == found->first || label == found->first + "=" + found->second);
  });
}

}  // namespace mayfly::api
