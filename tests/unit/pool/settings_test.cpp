// Every row of the table of settings, on every path that reads the table.
#include <nlohmann/json.hpp>

#include "lib/policy/all_limits.h"
#include "lib/policy/files.h"
#include "pool/config.h"
#include "pool/server/requests.h"
#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

using checkpoint::Kind;

Assignment example_of(const Setting& setting) { return {&setting, setting.example, setting.flag}; }

Spec spec_with(const std::vector<Assignment>& assignments) { return must(apply_assignments(assignments)); }

Json body_with(const Setting& setting) {
  Json body{{"allow_hosts", Json::array({"example.com"})}};
  body[setting.key] = setting.is_flag() ? Json(true) : schema_of(setting)["examples"][0];
  if (std::string_view(setting.example).starts_with("TOKEN"))
    body["secret_values"] = {{"TOKEN", "a secret value"}};
  return body;
}

Result<Spec> copy_of(const Spec& parent, Kind kind, const std::vector<Assignment>& given = {}) {
  const checkpoint::Record record{.kind = kind, .policy = checkpoint::policy_of(parent, kind)};
  return apply_assignments(TRY(checkpoint::inherit(record, given)));
}

// Calls `check` with each row, and with a test of whether a spec has the row's example.
void for_each_setting(auto check) {
  for (const Setting& setting : settings()) {
    INFO("the setting is ", std::string(setting.key));
    const auto expected = setting.field.save(spec_with({example_of(setting)}));
    check(setting, [&](const Spec& spec) { return setting.field.save(spec) == expected; });
  }
}

TEST_CASE("each setting's example changes it, and no other") {
  for_each_setting([](const Setting& setting, auto has_example) {
    CHECK(!has_example(spec_with({})));
    for (const Setting& other : settings()) {
      if (&other != &setting) CHECK(!has_example(spec_with({example_of(other)})));
    }
  });
}

TEST_CASE("a copy's rule within an inherited denial opens that host and no other, or is refused") {
  using Texts = std::vector<std::string>;
  const auto copy_with = [](const EgressSpec& rules, const Texts& allowed, const Texts& denied = {}) {
    std::vector<Assignment> given;
    for (const auto& host : allowed) given.push_back({&setting_for("allow_hosts"), host, "given"});
    for (const auto& host : denied) given.push_back({&setting_for("deny_hosts"), host, "given"});
    Spec parent;
    parent.egress = rules;
    return copy_of(parent, Kind::fork, given).map([](const Spec& spec) { return spec.egress; });
  };
  const EgressSpec shut{.allow_hosts = {"a.test"}, .deny_hosts = {"*", "*.c.test"}};
  const EgressSpec opened = must(copy_with(shut, {"b.test"}));
  CHECK((opened.allow_hosts == Texts{"b.test"} && opened.deny_hosts == Texts{"*.c.test"}));
  CHECK(must(copy_with(shut, {"*.test"})).deny_hosts == Texts{"*.c.test"});
  CHECK(must(copy_with(shut, {"b.test"}, {"*"})).deny_hosts == Texts{"*.c.test", "*"});
  CHECK(copy_with(shut, {"x.c.test", "*.test"}).error().kind == ErrorKind::conflict);
  CHECK(
      must(copy_with({.allow_hosts = {"*.test"}, .deny_hosts = {"b.test"}}, {"b.test"})).deny_hosts.empty());
}

TEST_CASE("a fork and a resume have each setting as its row says") {
  for_each_setting([](const Setting& setting, auto has_example) {
    const Spec parent = spec_with({example_of(setting)});
    const bool is_saved = setting.in_copy != InCopy::unused;
    CHECK(has_example(must(copy_of(parent, Kind::paused))) == is_saved);
    CHECK(has_example(must(copy_of(parent, Kind::fork))) == (is_saved && setting.in_copy != InCopy::own));
    CHECK(has_example(must(copy_of(parent, Kind::fork, {example_of(setting)}))) == is_saved);

    Spec online;
    if (&setting == &setting_for("secrets")) online.egress.allow_hosts = {"example.com"};
    const auto changed = copy_of(online, Kind::fork, {example_of(setting)});
    if (setting.in_copy == InCopy::fixed) {
      CHECK((!changed && changed.error().field == setting.key));
    } else {
      CHECK(has_example(must(changed)) == is_saved);
    }
  });
}

TEST_CASE("a tenant's request has each setting, or is refused for it") {
  const TempFolder temp;
  const Tenant tenant{.name = "ann"};
  const Principal principal{{}, checkpoint::Store(Home{temp.path(), temp.path(), temp.path()}), &tenant};
  for_each_setting([&](const Setting& setting, auto has_example) {
    const auto spec = parse_sandbox_request(dump_json(body_with(setting)), principal);
    if (setting.for_tenants != ForTenants::allowed) {
      CHECK((!spec && spec.error().kind == ErrorKind::forbidden && spec.error().field == setting.key));
    } else if (&setting == &setting_for("from")) {
      CHECK((!spec && spec.error().field == "from" && spec.error().kind != ErrorKind::forbidden));
    } else {
      CHECK(has_example(must(spec)));
    }
  });
}

TEST_CASE("a build has each setting that the API takes for it, and refuses the others") {
  const Principal principal{.checkpoints = checkpoint::Store(Home{.data = "/dev/null"})};
  for_each_setting([&](const Setting& setting, auto has_example) {
    if (&setting == &setting_for("name")) return;  // a build has a name of its own
    Json body = body_with(setting);
    body.update({{"name", "app"}, {"dockerfile", "FROM default"}});
    const auto request = parse_build_request(dump_json(body), principal);
    REQUIRE(request.has_value() == (setting.in_build == InBuild::anywhere));
    if (request) CHECK(has_example(request->spec));
  });
}

TEST_CASE("each limit has a ceiling, which lowers the default and refuses more") {
  for_each_setting([](const Setting& setting, auto has_example) {
    if (!setting.is_limit()) return;
    const Json config{{"ceilings", {{setting.key, setting.example}}}};
    const Ceilings ceilings = must(Config::parse(dump_json(config), 0)).ceilings;
    const Spec lowered = spec_with(ceilings.lowered_defaults());
    CHECK(has_example(lowered));
    CHECK(ceilings.check_machine(lowered));
    CHECK(ceilings.check_machine({}).error().field == setting.key);
    CHECK(has_example({.limits = lower_of({}, ceilings.limits)}));
  });
}

TEST_CASE("each host file must lie within the ceiling on folders") {
  const TempFolder temp;
  const Home home{temp.path(), temp.path(), temp.path()};
  const Ceilings ceilings = must(Config::parse(R"({"ceilings": {"folders": []}})", 0)).ceilings;
  for_each_setting([&](const Setting& setting, auto) {
    if (setting.host_file == HostFile::none || setting.host_file == HostFile::protected_path) return;
    Spec spec = spec_with({example_of(setting)});
    const auto allowed = ceilings.enforce(spec, home);
    CHECK((!allowed && allowed.error().kind == ErrorKind::past_ceiling &&
           allowed.error().field == setting.key));
  });
}

}  // namespace
}  // namespace mayfly::pool
