// What the CLI decides by itself: which setting wins, what it suggests, and what a model gets to see.
#include <nlohmann/json.hpp>

#include "cli/log/suggestion.h"
#include "cli/mcp/excerpt.h"
#include "cli/remote/body.h"
#include "cli/remote/dialing.h"
#include "tests/unit/checks.h"

namespace mayfly::cli {
namespace {

Json body_for(const Words& words) {
  Arguments arguments("usage", "", "");
  RunOptions options;
  options.declare(arguments);
  must(arguments.parse(words, 0));
  return must(settings_body(must(RunPlan::make({}, options, must(options.settings.assignments()), {}))));
}

TEST_CASE("a flag wins over the policy file, and the pool is sent only what was asked for") {
  const TempFolder folder;
  must(write_file(folder / "policy.json", R"({"memory": "1G", "allow_hosts": ["a.example"]})"));
  const Json body =
      body_for({"--memory", "2G", "--allow-host", "b.example", "--policy", folder / "policy.json"});
  CHECK(body.at("memory") == "2G");
  CHECK(body.at("allow_hosts") == Json(Words{"a.example", "b.example"}));
  CHECK(!body.contains("cpus"));
}

TEST_CASE("a suggested policy takes one name from a denial, and nothing wider") {
  Suggestion suggestion;
  for (const char* flag : {"--allow-host a.example", "--allow-host a.example", "--allow-host '*.example'",
                           "--allow-private 10.0.0.0/8", "--volume /:/host"})
    suggestion.add({{"event", "connect"}, {"decision", "deny"}, {"allow_with", flag}});
  CHECK(dump_json(must(parse_json(suggestion.policy()))) == R"({"allow_hosts":["a.example"],"version":1})");
  CHECK(suggestion.notes().at(0).starts_with("no rule would allow 3 "));
}

TEST_CASE("an excerpt of long output has its start and its end, within the limit") {
  Excerpt excerpt;
  excerpt.add("first");
  for (int count = 0; count < 1000; ++count) excerpt.add(std::string(1000, 'x'));
  excerpt.add("last");
  const std::string text = excerpt.text();
  CHECK(text.size() <= Excerpt::max_size);
  CHECK(text.starts_with("first"));
  CHECK(text.ends_with("last"));
  CHECK(text.find("bytes are left out here") != std::string::npos);
}

TEST_CASE("a gateway's URL has a scheme and a host, and nothing else") {
  CHECK(must(GatewayUrl::parse("https://a.example")).server.port == 443);
  CHECK(!must(GatewayUrl::parse("http://[::1]:7070")).has_tls);
  for (const char* url : {"ftp://a.example", "https://a.example/path", "https://key@a.example", "https://"})
    CHECK(!GatewayUrl::parse(url));
}

}  // namespace
}  // namespace mayfly::cli
