// The routes of E2B's template builds. A template's id is its name.
//
// Nothing is stored between the request for a build and its start: the build's id holds its replica and its
// size. In a cluster, a name's uploads and builds all go to one replica, so that they find its cache.

#include "gateway/cluster/routing.h"
#include "gateway/e2b/builds.h"
#include "gateway/e2b/control.h"
#include "gateway/e2b/tokens.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::int64_t upload_seconds = 3600;

// The numbers in front of a build's id. 0 stands for the default.
enum Part : std::uint8_t { replica_part, cpus_part, memory_part, disk_part, part_count };

Result<std::vector<unsigned>> parts_of(const std::string& build) {
  const auto texts = split(build, '-');
  if (texts.size() != part_count + 1U || build.size() > 100)
    return fail(ErrorKind::not_found, "there is no such build");
  std::vector<unsigned> numbers;
  numbers.reserve(texts.size());
  for (const auto text : texts) numbers.push_back(parse_number<unsigned>(text).value_or(0));
  return numbers;
}

// The first replica that answers, in the order that rank_replicas() gives for the name.
unsigned replica_for(const TenantClient& pool, const std::string& name) {
  if (!pool.spans_replicas()) return 0;
  for (const unsigned replica : rank_replicas(*pool.peers(), name)) {
    if (pool.at(replica).call(api::list_checkpoints())) return replica;
  }
  return pool.peers()->own();
}

std::string signed_text(std::string_view files, std::string_view expires) {
  return fmt::format("files/{}/{}", files, expires);
}

}  // namespace

Result<> create_template(Control& control) {
  ServerConnection& client = control.guest.client;
  const Json request = TRY(read_json(client));
  JsonObject fields(request);
  const std::string name = fields.text("name").value_or(fields.text("alias").value_or(""));
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > 63 || !std::ranges::all_of(name, is_allowed))
    fields.refuse("name", "expected up to 63 letters, digits and _.-, and no tag");
  if (is_stock_template(name)) fields.refuse("name", "it stands for a built-in image");
  refuse_if_set(fields, "tags", "a template has only its name");
  const auto number = [&](const char* key) { return fields.integer(key, 0, INT32_MAX).value_or(0); };
  const std::string size =
      fmt::format("{}-{}-{}", number("cpuCount"), number("memoryMB"), number("minFreeDiskMb"));
  TRY(finish(fields));
  return answer(
      client, 202,
      {{"templateID", name},
       {"buildID", fmt::format("{}-{}-{}", replica_for(control.guest.pool, name), size, random_hex(8))},
       {"names", Json::array({name})},
       {"aliases", Json::array({name})},
       {"tags", Json::array()},
       {"public", false}});
}

Result<> find_alias(Control& control) {
  const Guest& guest = control.guest;
  if (!is_stock_template(guest.id) && !TRY(find_template(guest.pool, guest.id)))
    return fail(ErrorKind::not_found, "there is no template '{}'", guest.id);
  return answer(guest.client, 200, {{"templateID", guest.id}, {"public", false}});
}

Result<> offer_upload(Control& control) {
  const Guest& guest = control.guest;
  const std::string files = percent_encode(control.item),
                    expires = std::to_string(unix_time_ms() / 1000 + upload_seconds);
  const unsigned replica = replica_for(guest.pool, guest.id);
  const auto found = guest.pool.at(replica).call(api::find_context(control.item));
  if (!found && found.error().kind != ErrorKind::not_found) return Failure(found.error());
  const bool has_tls = control.settings.tls || guest.client.field("x-forwarded-proto") == "https";
  const std::string url =
      fmt::format("{}://{}/templates/{}/files/{}?replica={}&expires={}&token={}", has_tls ? "https" : "http",
                  guest.client.field("host"), percent_encode(guest.id), files, replica, expires,
                  token_for(control.settings, control.tenant.name, signed_text(files, expires)));
  return answer(guest.client, 201, {{"present", found.has_value()}, {"url", url}});
}

Result<> take_upload(const Call& call) {
  ServerConnection& client = call.client;
  Query query = TRY(parse_query(client.query(), {"replica", "expires", "token"}));
  const std::string_view files = client.path().substr(client.path().rfind('/') + 1);
  const Tenant* tenant =
      tenant_with_token(call.settings, query["token"], signed_text(files, query["expires"]));
  if (tenant == nullptr || parse_number<std::int64_t>(query["expires"]).value_or(0) < unix_time_ms() / 1000)
    return answer_error(client, {"the upload's URL is not signed, or has expired"}, 401);
  const TenantClient pool =
      TRY(call.act_for(*tenant)).at(parse_number<unsigned>(query["replica"]).value_or(0));
  api::Request upload = TRY(pool.open(api::put_context(decode_component(files).value_or("")), std::nullopt));
  for (std::string chunk; !(chunk = TRY(client.read_chunk())).empty();) TRY(upload.send(chunk));
  TRY(upload.send(""));
  TRY(upload.read_head());
  return answer(client, 200, Json::object());
}

Result<> start_build(Control& control) {
  const Guest& guest = control.guest;
  const auto parts = TRY(parts_of(control.item));
  if (control.call.is_for_another(parts[replica_part])) return control.call.pass_to(parts[replica_part]);
  Recipe recipe = TRY(Recipe::parse(TRY(read_json(guest.client))));
  BuildOrder order{control.item, guest.id, Json::object(), std::move(recipe)};
  for (const auto& [part, key, unit] :
       {std::tuple(cpus_part, "cpus", ""), {memory_part, "memory", "M"}, {disk_part, "disk", "M"}}) {
    if (parts[part] > 0) order.limits[key] = fmt::format("{}{}", parts[part], unit);
  }
  const TenantClient everywhere = guest.pool.without_client();
  TRY(control.call.builds.start(std::move(order), everywhere.spanning(nullptr, false), everywhere));
  return answer(guest.client, 202, Json::object());
}

Result<> get_build(Control& control) {
  ServerConnection& client = control.guest.client;
  const unsigned replica = TRY(parts_of(control.item))[replica_part];
  if (control.call.is_for_another(replica)) return control.call.pass_to(replica);
  Query query = TRY(parse_query(client.query(), {"logsOffset", "limit", "level"}));
  const std::size_t first_line = parse_number<std::size_t>(query["logsOffset"]).value_or(0);
  return answer(client, 200,
                TRY(control.call.builds.describe(control.tenant.name, control.item, first_line)));
}

}  // namespace mayfly::gateway::e2b
