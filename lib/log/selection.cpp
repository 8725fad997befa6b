#include "lib/log/selection.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/log/stored_logs.h"

namespace mayfly {

void RunSelection::set_since(Duration age) {
  const std::int64_t earliest_ms = std::max<std::int64_t>(unix_time_ms() - age.count(), 0);
  since_ = age;
  earliest_ = format_time(earliest_ms);
  earliest_stamp_ = log_stamp(earliest_ms - std::min<std::int64_t>(earliest_ms, 60'000));
}

// A log gets its name a moment before its first record, which the stamp's minute allows for.
bool RunSelection::may_take(const std::string& stored_log) const {
  return file_name(stored_log) >= earliest_stamp_;
}

bool RunSelection::takes(const Json& start) const {
  JsonObject fields(start);
  const Json* own = fields.find("labels");
  const auto has = [&](const std::string& label) {
    const std::string key = label.substr(0, label.find('='));
    return own != nullptr && own->contains(key) &&
           (key == label || own->at(key) == label.substr(key.size() + 1));
  };
  return std::ranges::all_of(labels, has) && (!since_ || fields.text("time") >= earliest_) &&
         (sandbox.empty() || fields.text("name") == sandbox ||
          fields.text("sandbox").value_or("").starts_with(sandbox));
}

}  // namespace mayfly
