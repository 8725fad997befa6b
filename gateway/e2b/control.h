// What the routes of E2B's control API share.
#pragma once

#include "gateway/e2b/guest.h"
#include "gateway/routes.h"

namespace mayfly::gateway::e2b {

inline constexpr std::uint64_t default_timeout_seconds = 300;

struct Control {
  // With its tokens, and the domain under which its ports are.
  Json describe(const api::SandboxInfo& sandbox) const;

  Guest guest;  // with the id from the path, if that has one
  const Settings& settings;
  const Tenant& tenant;
  const Call& call;
  bool is_v2 = false;
  std::string item;  // from the path: a build's id, or the hash of its files
};

// In creation.cpp.
Result<> create_sandbox(Control& control);
Result<> update_network(Control& control);
Result<> add_account(const Guest& guest);
bool is_stock_template(std::string_view name);
// For a name that is no checkpoint's.
std::string image_of_template(const std::string& name);

// The newest checkpoint with this id or name, if there is one.
Result<std::optional<api::CheckpointInfo>> find_template(const TenantClient& pool, const std::string& name);

// In templates.cpp. An upload has no key, but a signed URL.
Result<> create_template(Control& control);
Result<> find_alias(Control& control);
Result<> offer_upload(Control& control);
Result<> take_upload(const Call& call);
Result<> start_build(Control& control);
Result<> get_build(Control& control);

// Refuses a field that is given, unless it is false or empty.
void refuse_if_set(JsonObject& object, const std::string& key, std::string_view why);

}  // namespace mayfly::gateway::e2b
