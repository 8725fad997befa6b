#include "vmm/metrics.h"

#include <nlohmann/json.hpp>

#include "lib/base/units.h"
#include "vmm/log.h"

namespace mayfly::vmm {
namespace {

// A write to a pipe is atomic only up to 4 KiB, and a line holds the counters as well as the labels.
constexpr std::size_t max_labels_size = 2 * KiB;

}  // namespace

Result<> Metrics::configure(JsonObject fields, Opener& opener, std::string_view instance_id) {
  fields.require({"metrics_path"});
  const auto path = fields.text("metrics_path");
  std::string labels = fields.boolean("emit_id").value_or(false) ? R"(,"id":)" + quote_json(instance_id) : "";
  if (const Json* properties = fields.find("properties")) {
    const std::string text = dump_json(*properties);
    if (!properties->is_object()) fields.refuse("properties", "expected an object of strings");
    for (const auto& [name, value] : properties->items()) {
      if (!value.is_string()) fields.refuse("properties." + name, "expected a string");
    }
    if (text.size() > max_labels_size) fields.refuse("properties", "it is larger than 2 KiB");
    labels += R"(,"properties":)" + text;
  }
  TRY(fields.finish());
  sink_ = TRY(opener.sink("metrics_path", *path));
  labels_ = std::move(labels);
  return {};
}

void Metrics::write(const std::string& members) const {
  write_line(sink_, fmt::format(R"({{"utc_timestamp_ms":{}{}{}{}}})", unix_time_ns() / 1'000'000, labels_,
                                members.empty() ? "" : ",", members));
}

}  // namespace mayfly::vmm
