#include "lib/rules/rule_change.h"

#include <random>

#include "proxy/policy.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

using rules::RuleChange;
using Texts = std::vector<std::string>;

TEST_CASE("a denial removes the rules within it, and stays") {
  const EgressSpec before{.allow_hosts = {"@npm:read", "*.example.com", "a.test:8080"},
                          .allow_urls = {"GET https://b.test/x"}};
  const auto denying = [&](const char* host) {
    return must(RuleChange{.deny_hosts = {host}}.applied_to(before));
  };
  CHECK(denying("@npm").allow_hosts == Texts{"*.example.com", "a.test:8080"});
  CHECK((denying("*.test").allow_hosts.size() == 2 && denying("*.test").allow_urls.empty()));
  CHECK(!denying("*").has_network());
  for (const char* part :
       {"unrelated.org", "registry.npmjs.org", "x.example.com", "*.example.com:443", "192.0.2.0/24"})
    CHECK((denying(part).deny_hosts == Texts{part} && denying(part).allow_hosts == before.allow_hosts));
}

TEST_CASE("a later rule lifts the denials within it, and one within a denial that is in use is refused") {
  const EgressSpec before{.allow_hosts = {"@internet"}, .deny_hosts = {"*.example.com", "a.test"}};
  const EgressSpec wider = must(RuleChange{.allow_hosts = {"*.test"}}.applied_to(before));
  CHECK((wider.deny_hosts == Texts{"*.example.com"} &&
         rules::lifted_denials(before, wider) == Texts{"a.test"}));
  CHECK(RuleChange{.allow_hosts = {"x.example.com"}}.applied_to(before).error().kind == ErrorKind::conflict);

  const EgressSpec shut = must(RuleChange{.deny_hosts = {"*"}}.applied_to(before));
  CHECK(rules::lifted_denials(before, shut).empty());
  CHECK(must(RuleChange{.allow_hosts = {"b.test"}}.applied_to(shut)).deny_hosts == before.deny_hosts);

  const EgressSpec replaced =
      must(RuleChange{.allow_hosts = {"b.test"}, .deny_hosts = {"*"}}.applied_to(before));
  CHECK(rules::lifted_denials(before, replaced) == before.deny_hosts);
}

TEST_CASE("to lift a wider denial does not wake the rules that it was overriding") {
  const EgressSpec before{.allow_hosts = {"a.test"}, .deny_hosts = {"*"}};
  CHECK(must(RuleChange{.allow_hosts = {"b.test"}}.applied_to(before)).allow_hosts == Texts{"b.test"});
}

TEST_CASE("the denials of a change hold, but for one that only clears the way") {
  const auto changed = [](Texts allowed, Texts denied) {
    return must(
        RuleChange{.allow_hosts = std::move(allowed), .deny_hosts = std::move(denied)}.applied_to({}));
  };
  CHECK(changed({"b.test"}, {"*"}).deny_hosts.empty());
  CHECK(changed({"*.test"}, {"a.test"}).deny_hosts == Texts{"a.test"});
  CHECK(changed({"*.a.test"}, {"127.0.0.0/8"}).deny_hosts == Texts{"127.0.0.0/8"});
  CHECK(changed({"*.a.test"}, {"203.0.113.7", "*"}).deny_hosts == Texts{"203.0.113.7"});
  CHECK(!changed({"a.test"}, {"a.test"}).has_network());
}

// For each destination, whether it could be reached if every name led to one address.
std::vector<bool> decisions_of(const EgressSpec& spec) {
  const Settings settings = must(Settings::parse(spec));
  const Policy policy(settings);
  std::vector<bool> all;
  for (const std::string host : {"a.test", "x.a.test", "b.test", "example.org", "8.8.8.8"}) {
    for (const std::uint16_t port : std::array<std::uint16_t, 2>{443, 8080}) {
      all.push_back(policy.check_destination({host, port}) &&
                    policy.check_address(*Address::parse("8.8.8.8"), port, false, host));
    }
  }
  return all;
}

TEST_CASE(
    "updates in any order decide as the same rules at the start, but for the denials that they say they "
    "lift") {
  const Texts hosts{"a.test", "*.a.test",  "x.a.test", "*.test",     "a.test:8080", "*.test:8080",
                    "b.test", "@internet", "8.8.8.8",  "8.8.0.0/16", "8.8.8.8:8080"};
  std::mt19937 dice(5);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 2000; ++round) {
    EgressSpec updated;
    EgressSpec at_start;
    bool has_lifted = false;
    std::string story;
    for (int step = 0; step < 6; ++step) {
      const bool denies = dice() % 3 == 0;
      const std::string host = denies && dice() % 10 == 0 ? "*" : hosts[dice() % hosts.size()];
      const auto next =
          (denies ? RuleChange{.deny_hosts = {host}} : RuleChange{.allow_hosts = {host}}).applied_to(updated);
      if (!next) continue;
      story += (denies ? " deny " : " allow ") + host;
      (denies ? at_start.deny_hosts : at_start.allow_hosts).push_back(host);
      for (const auto& lifted : rules::lifted_denials(updated, *next)) {
        std::erase(at_start.deny_hosts, lifted);
        has_lifted = true;
      }
      updated = *next;
      CAPTURE(story);
      const auto got = decisions_of(updated), right = decisions_of(at_start);
      // A rule that a denial removed does not come back when that is lifted.
      REQUIRE(std::ranges::equal(got, right, [&](bool a, bool b) { return has_lifted ? !a || b : a == b; }));
    }
  }
}

}  // namespace
}  // namespace mayfly::proxy
