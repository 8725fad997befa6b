// A new sandbox: its template, its network and its account.

#include "gateway/e2b/control.h"
#include "gateway/e2b/sandbox_info.h"
#include "lib/base/sha256.h"
#include "lib/rules/rule_change.h"

namespace mayfly::gateway::e2b {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view all_traffic = "0.0.0.0/0";

struct Network {
  // As a change to a running sandbox, in place of all its rules. As at the start, a denial wins over a
  // narrower rule. The pool names a rule that is not valid.
  api::Update as_change() const {
    const EgressSpec asked{.allow_hosts = allowed};
    api::Update change{
        .allow_hosts = rules::RuleChange{.deny_hosts = denied}.applied_to(asked).value_or(asked).allow_hosts,
        .deny_hosts = denied};
    change.deny_hosts.emplace_back("*");
    return change;
  }

  Words allowed;
  Words denied;
};

// Where E2B would allow the whole internet, the sandbox gets the tenant's default hosts.
Network read_network(JsonObject& fields, std::optional<bool> has_internet, const Tenant& tenant) {
  for (const char* key : {"rules", "egressProxy", "dnsServers", "maskRequestHost", "httpsPorts"})
    refuse_if_set(fields, key, "this is not served");
  Network network{fields.texts("allowOut"), fields.texts("denyOut")};
  const bool denies_all = std::erase(network.denied, all_traffic) > 0 || has_internet == false;
  if (std::erase(network.allowed, all_traffic) > 0 || !denies_all)
    network.allowed.insert(network.allowed.end(), tenant.allow_hosts.begin(), tenant.allow_hosts.end());
  return network;
}

Failure in_own_words(Error error) {
  for (const auto& [ours, theirs] : {std::pair<std::string, const char*>("allow_hosts", "network.allowOut"),
                                     {"deny_hosts", "network.denyOut"},
                                     {"labels", "metadata"},
                                     {"env", "envVars"},
                                     {"image", "templateID"}}) {
    if (error.field == ours && error.message.starts_with(ours)) error.message.replace(0, ours.size(), theirs);
  }
  if (error.field == "image") error.kind = ErrorKind::not_found;
  return Failure(error);
}

Result<Json> choose_template(const TenantClient& pool, const std::string& name) {
  // In a cluster, the usual start must not wait for every replica.
  const auto checkpoint =
      is_stock_template(name) && pool.spans_replicas() ? std::nullopt : TRY(find_template(pool, name));
  if (checkpoint) return as_result({{"from", checkpoint->id}});
  return as_result({{"image", image_of_template(name)}});
}

// Returns the pool's policy, but for the template and the network.
Result<Json> read_creation(Control& control, Marks& marks, Network& network) {
  const Json request = TRY(read_json(control.guest.client));
  JsonObject fields(request);
  fields.require({"templateID"});
  marks.template_id = fields.text("templateID").value_or("");
  auto labels = read_strings(fields, "metadata");
  for (const char* key : {Marks::label, user_label, workdir_label}) {
    if (labels.contains(key)) fields.refuse("metadata", fmt::format("the key {} is the gateway's own", key));
  }
  for (const auto& [key, value] : labels) marks.metadata.push_back(key);
  Json policy{{"timeout", fields.integer("timeout", 1, INT32_MAX).value_or(default_timeout_seconds)},
              {"env", read_strings(fields, "envVars")},
              {"workdir", default_home}};
  // A token is needed whatever this says.
  fields.boolean("secure");
  for (const char* key : {"autoPause", "autoPauseMemory"})
    refuse_if_set(fields, key, "a sandbox ends at its timeout; pause it before that");
  if (fields.find("autoResume") != nullptr && part_of(fields, "autoResume") != Json{{"enabled", false}})
    fields.refuse("autoResume", "only connect resumes a sandbox");
  for (const char* key : {"mcp", "iam", "volumeMounts"}) refuse_if_set(fields, key, "this is not served");
  JsonObject rules(part_of(fields, "network"), "network");
  marks.is_public = rules.boolean("allowPublicTraffic").value_or(false);
  network = read_network(rules, fields.boolean("allow_internet_access"), control.tenant);
  TRY(finish(fields).and_then([&] { return finish(rules); }));
  labels[Marks::label] = marks.text();
  policy["labels"] = labels;
  return as_result(std::move(policy));
}

}  // namespace

void refuse_if_set(JsonObject& object, const std::string& key, std::string_view why) {
  const Json& value = part_of(object, key);
  if (!value.empty() && value != false) object.refuse(key, why);
}

std::string image_of_template(const std::string& name) {
  if (!is_stock_template(name)) return name;
  return name == "base" ? "default" : "dev";
}

bool is_stock_template(std::string_view name) { return name == "base" || name == "code-interpreter-v1"; }

Result<std::optional<api::CheckpointInfo>> find_template(const TenantClient& pool, const std::string& name) {
  const auto all = TRY(api::read<api::CheckpointList>(pool.call(api::list_checkpoints()))).checkpoints;
  const auto found = std::find_if(all.rbegin(), all.rend(), [&](const auto& one) {
    return one.id == name || one.name.value_or(one.id) == name;
  });
  return found == all.rend() ? std::nullopt : std::optional(*found);
}

Result<> add_account(const Guest& guest) {
  const auto added = guest.run_script(account_script);
  if (!added) return in_context("cannot add the account `user`", added.error());
  return {};
}

Result<> create_sandbox(Control& control) {
  Guest& guest = control.guest;
  Marks marks;
  Network network;
  Json policy = TRY(read_creation(control, marks, network));
  policy.update(TRY(choose_template(guest.pool, marks.template_id)));
  // A copy's processes run from its first moment, and must not have the snapshot's hosts even then.
  const bool is_copy = policy.contains("from");
  policy["allow_hosts"] = is_copy ? Words() : network.allowed;
  policy["deny_hosts"] = is_copy ? Words{"*"} : network.denied;
  const std::string_view key = guest.client.field("idempotency-key");
  if (!key.empty()) policy["name"] = "e2b-" + sha256(key).substr(0, 32);

  auto sandbox = api::read<api::SandboxInfo>(guest.pool.call(api::create_sandbox(), dump_json(policy)));
  const bool is_repeat = !sandbox && sandbox.error().kind == ErrorKind::conflict && !key.empty();
  if (is_repeat)
    sandbox = api::read<api::SandboxInfo>(guest.pool.call(api::inspect_sandbox(policy.value("name", ""))));
  if (!sandbox) return in_own_words(sandbox.error());
  guest.id = sandbox->id;
  const auto prepared = [&]() -> Result<> {
    if (is_copy && !network.allowed.empty())
      TRY(guest.ask(api::update_sandbox(guest.id), network.as_change()));
    return add_account(guest);
  };
  if (const auto ready = is_repeat ? Result<>() : prepared(); !ready) {
    if (auto removal = guest.pool.open(api::destroy_sandbox(guest.id))) {
      removal->stop_watching();
      (void)removal->read_json();
    }
    return in_own_words(ready.error());
  }
  return answer(guest.client, 201, control.describe(*sandbox));
}

Result<> update_network(Control& control) {
  const Json request = TRY(read_json(control.guest.client));
  JsonObject fields(request);
  const Network network = read_network(fields, fields.boolean("allow_internet_access"), control.tenant);
  TRY(finish(fields));
  if (const auto changed = control.guest.ask(api::update_sandbox(control.guest.id), network.as_change());
      !changed)
    return in_own_words(changed.error());
  return answer(control.guest.client, 204, {});
}

}  // namespace mayfly::gateway::e2b
