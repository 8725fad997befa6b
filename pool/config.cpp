#include "pool/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"
#include "lib/rules/address.h"
#include "lib/rules/url_rule.h"
#include "pool/admission.h"
#include "rootfs/image_store.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

std::optional<std::vector<std::string>> read_list(JsonObject& object, const std::string& key) {
  return object.find(key) == nullptr ? std::nullopt : std::optional(object.texts(key));
}

Result<HostPath> parse_folder(const std::string& text) {
  const bool writable = text.ends_with(":rw");
  if (!text.starts_with('/')) return fail("'{}' is not an absolute path", text);
  return HostPath{TRY(real_path(text.substr(0, text.size() - (writable || text.ends_with(":ro") ? 3 : 0)))),
                  writable};
}

Result<std::string> parse_image_ceiling(const std::string& text) {
  if (!text.ends_with("/*")) return rootfs::canonical_name(text);
  // A name stands in for the star, so that the registry is completed as it is for an image.
  std::string whole =
      rootfs::full_reference(TRY(rootfs::canonical_name(text.substr(0, text.size() - 1) + "x")));
  whole.back() = '*';
  return text == "docker.io/*" ? text : whole;
}

Result<std::string> parse_registry(const std::string& text) {
  const std::string host = text.substr(0, text.find('/'));
  if (!rootfs::canonical_name(text + "/x") || text.ends_with('/') ||
      !rootfs::full_reference(host + "/x").starts_with(host + "/"))
    return fail("'{}' is not a registry, such as docker.io or ghcr.io/acme", text);
  return text;
}

// Parses each text of a list, so that a bad ceiling is found now and not by a request.
template <typename T>
std::vector<T> parse_each(JsonObject& object, const std::string& key, auto parse) {
  std::vector<T> values;
  for (const auto& text : object.texts(key)) {
    const Result<T> value = parse(text);
    if (value) {
      values.push_back(*value);
    } else {
      object.refuse(key, value.error().message);
    }
  }
  return values;
}

Result<Ceilings> read_ceilings(const Json& value, const std::string& where) {
  JsonObject object(value, where);
  Ceilings ceilings;
  const auto limits = read_settings(object, [](const Setting& setting) { return setting.is_limit(); });
  ceilings.checkpoint_ttl =
      std::min(read_duration(object, "checkpoint_ttl").value_or(Duration::max()), ceilings.checkpoint_ttl);
  if (object.find("images") != nullptr)
    ceilings.images = parse_each<std::string>(object, "images", parse_image_ceiling);
  if (object.find("folders") != nullptr)
    ceilings.folders = parse_each<HostPath>(object, "folders", parse_folder);
  parse_each<std::vector<rules::Rule>>(object, "allow_hosts", rules::parse_allow_host);
  parse_each<rules::Range>(object, "allow_private", rules::Range::parse);
  parse_each<rules::Rule>(object, "allow_urls", rules::parse_allow_url);
  ceilings.port_addresses =
      object.find("port_addresses") != nullptr
          ? parse_each<rules::Range>(object, "port_addresses", rules::Range::parse)
          : std::vector{*rules::Range::parse("127.0.0.0/8"), *rules::Range::parse("::1")};
  ceilings.allow_hosts = read_list(object, "allow_hosts");
  ceilings.allow_urls = object.texts("allow_urls");
  if (object.find("allow_urls") != nullptr && !ceilings.allow_hosts) ceilings.allow_hosts.emplace();
  ceilings.allow_private = object.texts("allow_private");
  ceilings.upstream_proxy = object.text("upstream_proxy").value_or("");
  for (const char* key : {"allow_private", "upstream_proxy"}) {
    if (object.find(key) != nullptr && !ceilings.allow_hosts)
      object.refuse(key, "this bounds nothing without allow_hosts beside it");
  }
  TRY(object.finish());

  Spec most{.limits = ceilings.limits};
  for (const auto& [setting, text, origin] : limits) {
    if (auto applied = setting->field.apply(most, text); !applied) return in_context(origin, applied.error());
  }
  ceilings.limits = most.limits;
  return ceilings;
}

Result<WarmSpec> read_warm(const Json& value, std::size_t index, const Ceilings& ceilings,
                           std::size_t count) {
  const std::string where = fmt::format("warm[{}]", index);
  JsonObject object(value, where);
  auto assignments = ceilings.lowered_defaults();
  std::ranges::move(read_settings(object, {"image", "cpus", "memory", "disk", "prewarm"}),
                    std::back_inserter(assignments));
  count = object.integer("count", 0, max_warm).value_or(count);
  TRY(object.finish());
  const Spec spec = TRY(make_spec(assignments));
  // No request could ever claim such a VM.
  if (const auto allowed = ceilings.check_machine(spec); count > 0 && !allowed) {
    return with_hint(in_context(where, allowed.error()), "list shapes within the ceilings under `warm`");
  }
  return WarmSpec{spec.image, Shape::of(spec), count, spec.limits.disk};
}

// A ceiling that is missing allows nothing for a tenant, whereas for the pool it allows everything.
Result<Ceilings> read_tenant_ceilings(const Json& value, const std::string& where, const Config& config) {
  Ceilings ceilings = TRY(read_ceilings(value, where));
  JsonObject object(value, where);
  object.require({"cpus", "memory", "disk", "timeout"});
  for (const char* key : {"folders", "port_addresses"}) {
    if (object.find(key) != nullptr)
      object.refuse(key, "a tenant can name no path on the server, and no port");
  }
  TRY(object.status());
  ceilings.folders.emplace();
  ceilings.port_addresses.emplace();
  if (!ceilings.allow_hosts) ceilings.allow_hosts.emplace();
  ceilings.prewarms.emplace();
  for (const WarmSpec& spec : config.warm) ceilings.prewarms->push_back(spec.shape.prewarm);
  // So that a default that is lowered to these lies within the pool's too.
  ceilings.limits = lower_of(ceilings.limits, config.ceilings.limits);
  return ceilings;
}

bool is_tenant_name(std::string_view name) {
  return !name.empty() && name.size() <= 63 && name[0] != '-' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string_view::npos;
}

// A refusal does not quote the value, which may be a key that was put there unhashed.
std::string read_hash(JsonObject& object, const std::string& key, const std::string& text) {
  constexpr std::string_view hash_prefix = "sha256:";
  std::string hash = to_lower(text.substr(std::min(hash_prefix.size(), text.size())));
  if (!text.starts_with(hash_prefix) || from_hex(hash).value_or("").size() != 32)
    object.refuse(key, "expected sha256: and 64 hex digits, as `mayfly serve --new-key` prints");
  return hash;
}

GatewayTenant read_keys(JsonObject& object, const Tenant& owner, const GatewayConfig& gateway) {
  GatewayTenant tenant{.name = owner.name, .allow_hosts = owner.allow_hosts};
  tenant.max_requests = object.integer("max_requests", 1, most_connections).value_or(tenant.max_requests);
  for (const std::string& text : object.texts("keys")) {
    const std::string& hash = tenant.key_hashes.emplace_back(read_hash(object, "keys", text));
    for (const GatewayTenant& other : gateway.tenants) {
      if (std::ranges::count(other.key_hashes, hash) > 0)
        object.refuse("keys", other.name + " has one of them too");
    }
  }
  return tenant;
}

Result<> add_tenant(const Json& value, Config& config) {
  JsonObject object(value, fmt::format("tenants[{}]", config.tenants.size()));
  object.require({"name", "keys", "ceilings", "max_sandboxes"});
  Tenant tenant{
      .name = object.text("name").value_or(""),
      .allow_hosts = object.texts("allow_hosts"),
      .max_sandboxes = object.integer("max_sandboxes", 1, 4096).value_or(0),
      .max_checkpoints = object.integer("max_checkpoints", 0, 4096).value_or(Tenant().max_checkpoints),
      .max_sent = read_size(object, "max_sent").value_or(Tenant().max_sent),
      .max_memory = read_size(object, "max_memory").value_or(UINT64_MAX),
      .max_disk = read_size(object, "max_disk"),
      .max_stored = read_size(object, "max_stored")};
  if (!is_tenant_name(tenant.name)) object.refuse("name", "expected 1 to 63 of a-z, 0-9, - and _");
  if (std::ranges::count(config.tenants, tenant.name, &Tenant::name) > 0)
    object.refuse("name", "it is given twice");
  parse_each<std::vector<rules::Rule>>(object, "allow_hosts", rules::parse_allow_host);
  const bool has_all_images = object.boolean("all_images").value_or(false);
  config.service.gateway.tenants.push_back(read_keys(object, tenant, config.service.gateway));
  TRY(object.finish());

  Ceilings& ceilings = tenant.ceilings;
  ceilings = TRY(read_tenant_ceilings(*object.find("ceilings"), object.name_of("ceilings"), config));
  std::ranges::copy(tenant.allow_hosts, std::back_inserter(*ceilings.allow_hosts));
  if (!ceilings.images && !has_all_images)
    ceilings.images.emplace(rootfs::built_in_images.begin(), rootfs::built_in_images.end());
  config.tenants.push_back(std::move(tenant));
  return {};
}

Result<> read_gateway(const Json& section, ServiceConfig& service) {
  JsonObject object(section, "gateway");
  GatewayConfig& gateway = service.gateway;
  service.certificate = object.text("certificate");
  service.private_key = object.text("private_key");
  if (service.certificate || service.private_key) object.require({"certificate", "private_key"});
  if (const auto hash = object.text("metrics_key"))
    gateway.metrics_key_hash = read_hash(object, "metrics_key", *hash);
  gateway.domain = object.text("domain").value_or("");
  const auto domain = rules::Authority::split(gateway.domain);
  if (!gateway.domain.empty() && !(domain && rules::canonical_host(domain->host)))
    object.refuse("domain", "expected NAME or NAME:PORT");
  gateway.max_connections = object.integer("max_connections", 1, most_connections).value_or(most_connections);
  const auto read_timeout = [&](const char* key, Duration& timeout) {
    timeout = read_duration(object, key).value_or(timeout);
    if (timeout < 1s || timeout > 1h) object.refuse(key, "expected a duration from 1s to 1h");
  };
  read_timeout("request_timeout", gateway.request_timeout);
  read_timeout("idle_timeout", gateway.idle_timeout);
  read_timeout("peer_timeout", gateway.peer_timeout);
  return object.finish();
}

Result<ClusterConfig> read_cluster(const Json& section) {
  JsonObject fields(section, "cluster");
  fields.require({"listen", "secret_file"});
  ClusterConfig config{fields.text("listen").value_or(""),
                       fields.texts("peers"),
                       fields.text("secret_file").value_or(""),
                       fields.texts("closed_ranges"),
                       read_duration(fields, "join_delay").value_or(0s),
                       read_duration(fields, "leave_delay").value_or(0s)};
  const auto service = fields.text("service");
  if (service.has_value() == !config.peers.empty()) fields.refuse("service", "give either this or peers");
  if (config.peers.size() > max_replicas)
    fields.refuse("peers", fmt::format("there are more than {}", max_replicas));
  parse_each<rules::Endpoint>(fields, "peers", rules::Endpoint::parse);
  parse_each<rules::Range>(fields, "closed_ranges", rules::Range::parse);
  if (service) config.peers = {*service};
  TRY(fields.finish());
  return config;
}

}  // namespace

Result<Config> Config::parse(std::string_view text, std::size_t warm_count) {
  const Json value = TRY(parse_json(decode_text_file(text)));
  JsonObject object(value);
  Config config;
  if (const auto version = object.integer("version", 1); version > config_format_version)
    return fail("version: {} is newer than this Mayfly reads", *version);
  Capacity& capacity = config.capacity;
  capacity.sandboxes = object.integer("max_sandboxes", 1, 4096).value_or(capacity.sandboxes);
  const Json* memory = object.find("max_memory");
  capacity.memory = memory != nullptr && *memory == "auto"
                        ? memory_for_guests()
                        : read_size(object, "max_memory").value_or(capacity.memory);
  capacity.queue_timeout = read_duration(object, "queue_timeout").value_or(capacity.queue_timeout);
  config.drain_timeout = read_duration(object, "drain_timeout").value_or(config.drain_timeout);
  config.checkpoint_quota = read_size(object, "checkpoint_quota").value_or(config.checkpoint_quota);
  config.pause_on_stop = object.boolean("pause_on_stop").value_or(false);
  config.wait_on_stop = object.boolean("wait_on_stop").value_or(false);
  if (config.wait_on_stop && config.pause_on_stop)
    object.refuse("wait_on_stop", "this and pause_on_stop exclude each other");
  config.pull_from = parse_each<std::string>(object, "pull_from", parse_registry);
  config.image_quota = read_size(object, "image_quota").value_or(config.image_quota);
  const Json* ceilings = object.find("ceilings");
  const Json default_shape = Json::object();
  const auto warm = object.find("warm") != nullptr ? object.array("warm") : std::vector{&default_shape};
  const auto tenants = object.array("tenants");
  const Json *gateway = object.find("gateway"), *cluster = object.find("cluster");
  config.service.tenants_file = object.text("tenants_file");
  config.service.has_tenants = object.find("tenants") != nullptr;
  TRY(object.finish());

  if (gateway != nullptr) TRY(read_gateway(*gateway, config.service));
  if (cluster != nullptr) config.service.cluster = TRY(read_cluster(*cluster));
  if (ceilings != nullptr) config.ceilings = TRY(read_ceilings(*ceilings, "ceilings"));
  for (const Json* entry : warm)
    config.warm.push_back(TRY(read_warm(*entry, config.warm.size(), config.ceilings, warm_count)));
  if (ceilings != nullptr) {
    auto& prewarms = config.ceilings.prewarms.emplace();
    for (const WarmSpec& spec : config.warm) prewarms.push_back(spec.shape.prewarm);
  }
  for (const Json* entry : tenants) TRY(add_tenant(*entry, config));
  return config;
}

Result<> Config::fit_descriptors(std::uint64_t limit) {
  constexpr std::uint64_t per_warm_vm = 10;
  constexpr std::uint64_t per_sandbox = 53;  // with eight mounts, a proxy and a write-back under way
  constexpr std::uint64_t per_client = 4;
  constexpr std::uint64_t share = per_sandbox + 4 * per_client;
  std::uint64_t fixed = 32;
  for (const WarmSpec& spec : warm) fixed += spec.count * per_warm_vm;
  if (limit < fixed + share) {
    return with_hint(fail("the limit of {} open files is too low: this pool needs {}", limit, fixed + share),
                     "raise `ulimit -Hn`, or keep fewer VMs warm");
  }
  capacity.sandboxes = std::min(capacity.sandboxes, (limit - fixed) / share);
  capacity.clients =
      std::min(capacity.clients, (limit - fixed - capacity.sandboxes * per_sandbox) / per_client);
  return {};
}

}  // namespace mayfly::pool
