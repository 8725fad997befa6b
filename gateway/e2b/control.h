// What the routes of E2B's control API share.
#pragma once

#include "gateway/e2b/guest.h"
#include "gateway/settings.h"

namespace mayfly::gateway::e2b {

inline constexpr std::uint64_t default_timeout_seconds = 300;

struct Control {
  Guest guest;  // with the id from the path, if that has one
  const Settings& settings;
  const Tenant& tenant;
  bool is_v2 = false;
};

// In creation.cpp.
Result<> create_sandbox(Control& control);
Result<> update_network(Control& control);
Result<> add_account(const Guest& guest);

// In metrics.cpp.
Result<> get_metrics(Control& control);

// Refuses a field that is given, unless it is false or empty.
void refuse_if_set(JsonObject& object, const std::string& key, std::string_view why);

}  // namespace mayfly::gateway::e2b
