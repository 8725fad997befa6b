// E2B's control API: its routes, and those of them that list, measure, change and save sandboxes.

#include "gateway/e2b/control.h"

#include <array>

#include "gateway/e2b/sandbox_info.h"
#include "gateway/e2b/tokens.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

using Page = std::map<std::string, Json>;  // by keys that sort as the times at which the items were made

Result<api::SandboxInfo> find_sandbox(const Guest& guest) {
  auto sandbox = guest.inspect();
  if (sandbox && state_of(*sandbox).empty())
    return fail(ErrorKind::not_found, "{}", sandbox->error.value_or("the sandbox is ending"));
  return sandbox;
}

Result<> answer_sandbox(const Control& control, int status, const api::SandboxInfo& sandbox) {
  return answer(control.guest.client, status, control.describe(sandbox));
}

// The token is the last item's key, so nothing is missed or repeated if items come and go between pages.
Result<> answer_page(ServerConnection& client, const Page& all, Query& query, std::size_t default_limit,
                     const std::optional<std::vector<unsigned>>& unreachable) {
  const auto limit = query.contains("limit") ? parse_number<std::size_t>(query["limit"]) : default_limit;
  if (limit.value_or(0) == 0) return fail(ErrorKind::invalid, "limit: expected a whole number above 0");
  const std::string &order = query["order"], &token = query["nextToken"];
  if (!order.empty() && order != "asc" && order != "desc")
    return fail(ErrorKind::invalid, "order: expected asc or desc");
  std::vector<std::string> keys;
  for (const auto& [key, item] : all) {
    if (token.empty() || (order == "asc" ? key > token : key < token)) keys.push_back(key);
  }
  if (order != "asc") std::ranges::reverse(keys);
  Json items = Json::array();
  for (std::size_t at = 0; at < std::min(keys.size(), *limit); ++at) items.push_back(all.at(keys[at]));
  std::vector<HttpField> fields;
  if (keys.size() > *limit) fields.push_back({"X-Next-Token", keys[*limit - 1]});
  if (unreachable) fields.push_back({"Mayfly-Unreachable", dump_json(*unreachable)});
  return answer(client, 200, items, fields);
}

Result<> list_sandboxes(Control& control) {
  ServerConnection& client = control.guest.client;
  Query query = TRY(parse_query(
      client.query(), {"metadata", "state", "startedAfter", "template", "order", "limit", "nextToken"}));
  const Query metadata = TRY(parse_query(query["metadata"]));
  query.try_emplace("state", control.is_v2 ? "running,paused" : "running");
  const auto states = split(query["state"], ',');
  const auto since = query.contains("startedAfter") ? parse_time(query["startedAfter"]) : 0;
  if (!since) return fail(ErrorKind::invalid, "startedAfter: expected a time as in RFC 3339");
  Page page;
  const auto all = TRY(api::read<api::SandboxList>(control.guest.pool.call(api::list_sandboxes())));
  for (const auto& sandbox : all.sandboxes) {
    if (state_of(sandbox).empty() || std::ranges::count(states, state_of(sandbox)) == 0 ||
        sandbox.started_ms < *since)
      continue;
    Json listed = describe_listed(sandbox);
    // The SDKs encode each key and value once more than the query needs.
    const auto has = [&](const auto& pair) {
      return listed["metadata"].value(decode_component(pair.first).value_or(pair.first), Json()) ==
             decode_component(pair.second).value_or(pair.second);
    };
    if (!std::ranges::all_of(metadata, has) ||
        (query.contains("template") && listed["templateID"] != query["template"]))
      continue;
    const std::string key = listed.value("startedAt", "") + listed.value("sandboxID", "");
    page[key] = std::move(listed);
  }
  return answer_page(client, page, query, control.is_v2 ? 100 : SIZE_MAX, all.unreachable);
}

Result<> get_sandbox(Control& control) {
  return answer_sandbox(control, 200, TRY(find_sandbox(control.guest)));
}

Result<> kill_sandbox(Control& control) {
  TRY(control.guest.ask(api::destroy_sandbox(control.guest.id)));
  return answer(control.guest.client, 204, {});
}

// The fields of the routes that change or save a sandbox.
struct Asked {
  Duration timeout = std::chrono::seconds(default_timeout_seconds);
  std::uint64_t count = 1;
  std::string name;
};

Result<Asked> read_asked(ServerConnection& client, std::initializer_list<std::string> keys) {
  const Json request = TRY(read_json(client));
  JsonObject fields(request);
  Asked asked;
  for (const std::string& key : keys) {
    if (key == "timeout" || key == "duration")
      asked.timeout =
          std::chrono::seconds(fields.integer(key, 1, INT32_MAX).value_or(default_timeout_seconds));
    if (key == "count") asked.count = fields.integer(key, 1, 100).value_or(1);
    if (key == "name") asked.name = fields.text(key).value_or("");
    if (key == "memory" && fields.boolean(key) == false)
      fields.refuse(key, "a sandbox is always saved and resumed with its memory");
    if (key == "autoPause") refuse_if_set(fields, key, "a sandbox ends at its timeout; pause it before that");
  }
  TRY(finish(fields));
  return asked;
}

Result<> set_timeout(Control& control) {
  const Guest& guest = control.guest;
  TRY(guest.ask(api::update_sandbox(guest.id),
                api::Update{.timeout = api::amount_of(TRY(read_asked(guest.client, {"timeout"})).timeout)}));
  return answer(guest.client, 204, {});
}

// It never shortens the sandbox's life, and asks for no more than the ceiling leaves.
Result<api::SandboxInfo> extend(const Guest& guest, const api::SandboxInfo& sandbox, Duration wanted) {
  if (sandbox.max_lifetime_ms)
    wanted = std::min(wanted, Duration(*sandbox.max_lifetime_ms - sandbox.age_ms - 1000));
  if (sandbox.remaining_ms >= wanted.count()) return sandbox;
  return guest.ask_for<api::SandboxInfo>(api::update_sandbox(guest.id),
                                         api::Update{.timeout = api::amount_of(wanted)});
}

Result<> refresh_sandbox(Control& control) {
  const Guest& guest = control.guest;
  const Asked asked = TRY(read_asked(guest.client, {"duration"}));
  if (const auto sandbox = TRY(find_sandbox(guest)); state_of(sandbox) == "running")
    TRY(extend(guest, sandbox, asked.timeout));
  return answer(guest.client, 204, {});
}

Result<> connect_sandbox(Control& control) {
  const Guest& guest = control.guest;
  const Asked asked = TRY(read_asked(guest.client, {"timeout", "memory", "autoPause"}));
  auto sandbox = TRY(find_sandbox(guest));
  const bool is_paused = state_of(sandbox) == "paused";
  if (!is_paused && guest.client.path().ends_with("/resume"))
    return fail(ErrorKind::conflict, "the sandbox is not paused");
  sandbox = TRY(is_paused ? guest.ask_for<api::SandboxInfo>(api::resume_sandbox(guest.id),
                                                            {{"timeout", api::amount_of(asked.timeout)}})
                          : extend(guest, sandbox, asked.timeout));
  if (!sandbox.labels.contains(Marks::label)) TRY(add_account(guest));
  return answer_sandbox(control, is_paused ? 201 : 200, sandbox);
}

// The SDKs take a conflict to mean that it is paused already.
Result<> pause_sandbox(Control& control) {
  const Guest& guest = control.guest;
  TRY(read_asked(guest.client, {"memory"}));
  auto paused = guest.ask(api::pause_sandbox(guest.id));
  if (paused) return answer(guest.client, 204, {});
  if (paused.error().kind == ErrorKind::conflict && state_of(TRY(find_sandbox(guest))) != "paused")
    paused.error().kind = ErrorKind::invalid;
  return Failure(paused.error());
}

Result<> fork_sandbox(Control& control) {
  const Guest& guest = control.guest;
  const Asked asked = TRY(read_asked(guest.client, {"timeout", "count"}));
  const Json policy{{"timeout", api::amount_of(asked.timeout)}};
  const auto forked = TRY(
      guest.ask_for<api::Copies>(api::fork_sandbox(guest.id), join_fields(policy, api::Fork{{asked.count}})));
  Json copies = Json::array();
  for (const auto& copy : forked.sandboxes) copies.push_back({{"sandbox", control.describe(copy)}});
  return answer(guest.client, 201, copies);
}

// Prints one number on each line.
constexpr const char* metrics_script =
    R"sh(ticks() { read -r _ a b c idle wait _ </proc/stat; echo $((a + b + c)); echo $((a + b + c + idle + wait)); }
ticks; sleep 0.2; ticks
while read -r key size _; do case $key in MemTotal: | MemAvailable: | Cached:) echo $((size * 1024)) ;; esac; done </proc/meminfo
set -- $(stat -fc '%S %b %f' /)
echo $(($1 * $2)); echo $(($1 * $3)))sh";

Result<Json> measure(const Guest& guest, const api::SandboxInfo& sandbox) {
  const std::string output = TRY(guest.run_script(metrics_script));
  const auto lines = split_lines(output);
  std::array<std::int64_t, 9> numbers{};
  if (lines.size() != numbers.size()) return fail("the guest's figures cannot be read");
  std::ranges::transform(lines, numbers.begin(), [](auto line) {
    return std::max<std::int64_t>(parse_number<std::int64_t>(line).value_or(0), 0);
  });
  const auto [busy_before, all_before, busy, all, memory, available, cached, disk, free] = numbers;
  return as_result({{"timestamp", format_time(unix_time_ms())},
                    {"timestampUnix", unix_time_ms() / 1000},
                    {"cpuCount", describe_listed(sandbox).at("cpuCount")},
                    {"cpuUsedPct", 100 * static_cast<double>(busy - busy_before) /
                                       static_cast<double>(std::max<std::int64_t>(all - all_before, 1))},
                    {"memTotal", memory},
                    {"memUsed", memory - available},
                    {"memCache", cached},
                    {"diskTotal", disk},
                    {"diskUsed", disk - free}});
}

// The sandbox's use of its CPUs, memory and disk, as the guest tells it now. No history is kept.
Result<> get_metrics(Control& control) {
  const Guest& guest = control.guest;
  Query query = TRY(parse_query(guest.client.query(), {"start", "end"}));
  const auto sandbox = TRY(guest.inspect());
  // The SDKs round to seconds, and a client may give its own present as the end.
  constexpr std::int64_t slack = 5;
  const std::int64_t now = unix_time_ms() / 1000;
  const bool is_wanted = parse_number<std::int64_t>(query["start"]).value_or(now) <= now + slack &&
                         parse_number<std::int64_t>(query["end"]).value_or(now) >= now - slack;
  Json samples = Json::array();
  if (is_wanted && state_of(sandbox) == "running") samples.push_back(TRY(measure(guest, sandbox)));
  return answer(guest.client, 200, samples);
}

Json describe_snapshot(const api::CheckpointInfo& checkpoint) {
  return {{"snapshotID", checkpoint.id},
          {"names", checkpoint.name ? Json::array({*checkpoint.name}) : Json::array()}};
}

Result<> create_snapshot(Control& control) {
  const Guest& guest = control.guest;
  const std::string name = TRY(read_asked(guest.client, {"name", "memory"})).name;
  const api::CheckpointName asked{name.empty() ? std::nullopt : std::optional(name)};
  return answer(
      guest.client, 201,
      describe_snapshot(TRY(guest.ask_for<api::CheckpointInfo>(api::create_checkpoint(guest.id), asked))));
}

Result<> list_snapshots(Control& control) {
  ServerConnection& client = control.guest.client;
  Query query = TRY(parse_query(client.query(), {"sandboxID", "name", "limit", "nextToken"}));
  Page page;
  const auto all = TRY(api::read<api::CheckpointList>(control.guest.pool.call(api::list_checkpoints())));
  const auto fits = [&](const char* parameter, const std::optional<std::string>& value) {
    return !query.contains(parameter) || value == query[parameter];
  };
  for (const auto& one : all.checkpoints) {
    if (fits("sandboxID", one.sandbox) && fits("name", one.name))
      page[one.created + one.id] = describe_snapshot(one);
  }
  return answer_page(client, page, query, 100, all.unreachable);
}

Result<> delete_snapshot(Control& control) {
  TRY(control.guest.pool.call(api::remove_checkpoint(control.guest.id)));
  return answer(control.guest.client, 204, {});
}

struct Route {
  std::string_view method;
  std::string_view path;  // with or without /v2 or /v3 in front
  Result<> (*serve)(Control&);
};

constexpr std::array routes{
    Route{"POST", "/sandboxes", create_sandbox},
    Route{"GET", "/sandboxes", list_sandboxes},
    Route{"GET", "/sandboxes/{id}", get_sandbox},
    Route{"DELETE", "/sandboxes/{id}", kill_sandbox},
    Route{"POST", "/sandboxes/{id}/timeout", set_timeout},
    Route{"POST", "/sandboxes/{id}/refreshes", refresh_sandbox},
    Route{"POST", "/sandboxes/{id}/connect", connect_sandbox},
    Route{"POST", "/sandboxes/{id}/resume", connect_sandbox},
    Route{"POST", "/sandboxes/{id}/pause", pause_sandbox},
    Route{"POST", "/sandboxes/{id}/fork", fork_sandbox},
    Route{"GET", "/sandboxes/{id}/metrics", get_metrics},
    Route{"PUT", "/sandboxes/{id}/network", update_network},
    Route{"POST", "/sandboxes/{id}/snapshots", create_snapshot},
    Route{"GET", "/snapshots", list_snapshots},
    Route{"DELETE", "/templates/{id}", delete_snapshot},
    Route{"POST", "/templates", create_template},
    Route{"GET", "/templates/aliases/{id}", find_alias},
    Route{"GET", "/templates/{id}/files/{item}", offer_upload},
    Route{"POST", "/templates/{id}/builds/{item}", start_build},
    Route{"GET", "/templates/{id}/builds/{item}/status", get_build},
};

Result<> dispatch(const Call& call) {
  ServerConnection& client = call.client;
  if (client.head().method == "PUT" && client.path().starts_with("/templates/")) return take_upload(call);
  const Tenant* tenant = call.settings.tenant_with_key(client.field("x-api-key"));
  if (tenant == nullptr)
    return answer_error(client, {"X-API-KEY has no key that the gateway knows; set E2B_API_KEY"}, 401);
  const bool is_v2 = client.path().starts_with("/v2/") || client.path().starts_with("/v3/");
  auto pool = TRY(call.act_for(*tenant));
  Control control{{client, std::move(pool)}, call.settings, *tenant, call, is_v2};
  for (const Route& route : routes) {
    const auto values = match_path(route.path, client.path().substr(is_v2 ? 3 : 0));
    if (!values || route.method != client.head().method) continue;
    control.guest.id = values->id;
    control.item = values->item;
    return route.serve(control);
  }
  return answer_error(
      client, {fmt::format("{} {} is not served by Mayfly", client.head().method, client.path())}, 501);
}

}  // namespace

// An SDK that is given no domain sends some requests, with their code and tokens, to E2B's own.
Json Control::describe(const api::SandboxInfo& sandbox) const {
  Json described = describe_listed(sandbox);
  described["envdAccessToken"] = token_for(settings, tenant.name, sandbox.id);
  described["trafficAccessToken"] = traffic_token_for(settings, tenant.name, sandbox.id);
  described["domain"] = settings.domain.empty() ? domain_at(guest.client.field("host")) : settings.domain;
  return described;
}

bool is_for_control(std::string_view path) {
  constexpr auto roots = std::to_array<std::string_view>(
      {"v2", "v3", "sandboxes", "snapshots", "templates", "volumes", "volumecontent", "secrets"});
  const auto parts = split(path, '/');
  return parts.size() > 1 && std::ranges::count(roots, parts[1]) > 0;
}

Result<> serve_control(const Call& call) {
  const auto served = dispatch(call);
  return served ? served : answer_error(call.client, served.error());
}

}  // namespace mayfly::gateway::e2b
