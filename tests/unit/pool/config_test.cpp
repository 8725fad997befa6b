// The parts of the configuration that are for `mayfly serve`.
#include "pool/config.h"

#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

Json tenant(const std::string& name, const std::string& key) {
  return {{"name", name},
          {"keys", {key}},
          {"max_sandboxes", 1},
          {"allow_hosts", {"example.com"}},
          {"ceilings", {{"cpus", 1}, {"memory", "1G"}, {"disk", "1G"}, {"timeout", "1m"}}}};
}

Result<Config> parse(const Json& config) { return Config::parse(dump_json(config), 0); }

TEST_CASE("one entry of a tenant gives the pool its ceilings and the gateway its keys") {
  const Config config = must(parse(
      {{"tenants", {tenant("ann", "sha256:" + std::string(64, 'A'))}}, {"gateway", {{"idle_timeout", 5}}}}));
  CHECK(config.tenants.at(0).ceilings.limits.memory == GiB);
  const GatewayTenant& known = config.service.gateway.tenants.at(0);
  CHECK(known.name == "ann");
  CHECK(known.key_hashes == std::vector{std::string(64, 'a')});
  CHECK(known.allow_hosts == config.tenants[0].allow_hosts);
  CHECK(config.service.gateway.idle_timeout == 5s);
}

TEST_CASE("a key is refused if it is not hashed, without being quoted, or if two tenants have it") {
  const auto plain = parse({{"tenants", {tenant("ann", "e2b_the_key_itself")}}});
  REQUIRE(fails_with(plain, "tenants[0].keys: expected sha256:"));
  CHECK(plain.error().message.find("itself") == std::string::npos);
  const std::string key = "sha256:" + std::string(64, 'a');
  CHECK(
      fails_with(parse({{"tenants", {tenant("ann", key), tenant("bob", key)}}}), "ann has one of them too"));
}

TEST_CASE("a mistake in the gateway's or the cluster's section is named") {
  CHECK(fails_with(parse({{"gateway", {{"idle_timeout", "2h"}}}}), "gateway.idle_timeout"));
  CHECK(fails_with(parse({{"gateway", {{"certificate", "a.pem"}}}}), "gateway.private_key"));
  CHECK(fails_with(parse({{"gateway", {{"max_conections", 1}}}}), "max_connections"));
  CHECK(
      fails_with(parse({{"cluster", {{"listen", "[::]:1"}, {"secret_file", "s"}}}}), "either this or peers"));
}

}  // namespace
}  // namespace mayfly::pool
