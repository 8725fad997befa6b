// What the gateway decides by itself: who a key or a token belongs to, and how E2B's terms map to the pool's.
#include "gateway/cluster/routing.h"
#include "gateway/e2b/recipe.h"
#include "gateway/e2b/sandbox_info.h"
#include "gateway/e2b/tokens.h"
#include "lib/base/sha256.h"
#include "lib/base/units.h"
#include "tests/unit/checks.h"

namespace mayfly::gateway::e2b {
namespace {

std::shared_ptr<const Settings> settings_with(const std::string& secret) {
  return must(
      Settings::make({.gateway = {.tenants = {{"ann", {sha256("a"), sha256("")}}, {"bob", {sha256("b")}}}},
                      .token_secret = secret}));
}

TEST_CASE("a key finds its tenant, and no key finds none even if the hash of nothing is listed") {
  const auto settings = settings_with("secret");
  CHECK(settings->tenant_with_key("b") == settings->tenant_named("bob"));
  CHECK(settings->tenant_with_key("c") == nullptr);
  CHECK(settings->tenant_with_key("") == nullptr);
  CHECK(!settings->may_read_metrics(""));
}

TEST_CASE("a token holds for one tenant's one sandbox, under one secret") {
  const auto settings = settings_with("secret");
  const std::string token = token_for(*settings, "ann", "one");
  CHECK(tenant_with_token(*settings, token, "one") == settings->tenant_named("ann"));
  CHECK(tenant_with_token(*settings, token, "two") == nullptr);
  CHECK(tenant_with_token(*settings, "bob" + token.substr(3), "one") == nullptr);
  CHECK(tenant_with_token(*settings_with("another"), token, "one") == nullptr);
}

TEST_CASE("a sandbox shows E2B only the labels that were its metadata") {
  api::SandboxInfo sandbox{.id = "one",
                           .labels = {{"own", "1"}, {"inherited", "2"}},
                           .state = "idle",
                           .image = "python",
                           .limits = {{"cpus", 1.5}, {"memory", GiB}, {"disk", GiB}}};
  CHECK(describe_listed(sandbox)["metadata"].size() == 2);
  CHECK(describe_listed(sandbox)["templateID"] == "python");
  sandbox.labels[Marks::label] = Marks{.template_id = "base", .metadata = {"own"}}.text();
  const Json listed = describe_listed(sandbox);
  CHECK(listed["metadata"] == Json{{"own", "1"}});
  CHECK(listed["templateID"] == "base");
  CHECK(listed["cpuCount"] == 2);
  CHECK(listed["state"] == "running");
  CHECK(!Marks::of(sandbox).is_public);
}

TEST_CASE("a sandbox that is ending, or cannot be read, has no state for E2B") {
  CHECK(state_of({.state = "paused"}) == "paused");
  CHECK(state_of({.state = "ending"}).empty());
  CHECK(state_of({.state = "paused", .error = "damaged"}).empty());
}

TEST_CASE("a template's step cannot add a line to its Dockerfile") {
  const auto with_step = [](const char* type, const std::vector<std::string>& args) {
    return Recipe::parse({{"fromImage", "debian"}, {"steps", {{{"type", type}, {"args", args}}}}});
  };
  CHECK(must(with_step("RUN", {"true\nUSER evil"})).dockerfile.find("\nUSER evil") == std::string::npos);
  CHECK(must(with_step("ENV", {"A", "1\nUSER evil"})).dockerfile.find("\nUSER evil") == std::string::npos);
  CHECK(fails_with(with_step("USER", {"a\nUSER evil"}), "is not a user's name"));
  CHECK(fails_with(with_step("WORKDIR", {"/a\nUSER evil"}), "control character"));
  CHECK(must(with_step("WORKDIR", {"app"})).workdir == "/home/user/app");
}

TEST_CASE("only a sandbox's or a command's id names a replica") {
  CHECK(replica_in("0a0000000000") == 10);
  CHECK(replica_in("ff0000000000000000000000") == 255);
  CHECK(!replica_in("a-named-one!"));
  CHECK(!replica_in("0a00"));
}

}  // namespace
}  // namespace mayfly::gateway::e2b
