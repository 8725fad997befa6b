// pool/openapi.json against the tables of routes and settings.
#include <nlohmann/json.hpp>
#include <set>

#include "lib/api/routes.h"
#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/policy/all_limits.h"
#include "lib/policy/files.h"
#include "tests/unit/checks.h"

namespace mayfly::api {
namespace {

Json read_document() { return must(parse_json(must(read_file(OPENAPI_FILE)))); }

std::set<std::string> keys_of(const Json& object) {
  std::set<std::string> keys;
  for (const auto& entry : object.items()) keys.insert(entry.key());
  return keys;
}

TEST_CASE("openapi.json has every route, with a query if it takes one, and no other") {
  Json document = read_document();
  Json& paths = document["paths"];
  const auto is_in_query = [&](const Json& parameter) {
    const std::string reference = parameter.value("$ref", "");
    return (reference.empty() ? parameter : document.at(Json::json_pointer(reference.substr(1)))).at("in") ==
           "query";
  };
  for (const Route* route : routes) {
    INFO(fmt::format("the route is {} {}", route->method, route->path));
    Json& path = paths[std::string(route->path)];
    const std::string method = to_lower(route->method);
    REQUIRE(path.contains(method));
    const bool has_query =
        std::ranges::any_of(path[method].value("parameters", Json::array()), is_in_query) ||
        std::ranges::any_of(path.value("parameters", Json::array()), is_in_query);
    CHECK(has_query == (route->query == Query::query));
    path.erase(method);
  }
  for (auto& entry : paths.items()) {
    entry.value().erase("parameters");
    CHECK_MESSAGE(entry.value().empty(), entry.key(), " has a method that the table of routes lacks");
  }
}

TEST_CASE("openapi.json has the schema of every setting, and no other") {
  Json schemas = read_document()["components"]["schemas"];
  Json& policy = schemas["Policy"]["properties"];
  for (const Setting& setting : settings()) {
    CHECK_MESSAGE(
        policy[setting.key] == schema_of(setting),
        fmt::format("its Policy needs this line:\n\"{}\": {},", setting.key, dump_json(schema_of(setting))));
    policy.erase(setting.key);
  }
  CHECK(keys_of(policy) ==
        std::set<std::string>{"version", "disks", "path_marks", "secret_values", "encoding"});
  CHECK(keys_of(schemas["Limits"]["properties"]) == keys_of(describe_limits({})));
}

TEST_CASE("each route's target is read back as that route, whatever its ids hold") {
  for (const Route* route : routes) {
    const Target sent = (*route)("a/b?c d", "\r\n%").with("path", "&=");
    const Target read = must(Target::parse(route->method, sent.text()));
    CHECK(read.is(*route));
    CHECK(read.text() == sent.text());
    CHECK(sent.text().find_first_of(" \r\n") == std::string::npos);
  }
  CHECK(must(Target::parse("HEAD", "/v1/sandboxes/a")).is(inspect_sandbox));
  CHECK(Target::parse("PUT", "/v1/run").error().kind == ErrorKind::method_not_allowed);
  CHECK(Target::parse("GET", "/v1/absent").error().kind == ErrorKind::not_found);
}

TEST_CASE(
    "a route that names a sandbox, a command, a checkpoint or changes goes to the replica that has it") {
  for (const Route* route : routes) {
    for (const auto& [start, placement] : {std::pair("/v1/sandboxes/{", Placement::with_sandbox),
                                           {"/v1/commands/{", Placement::with_command},
                                           {"/v1/checkpoints/{", Placement::with_checkpoint},
                                           {"/v1/changes/{", Placement::with_changes}}) {
      const bool is_right = route->path.starts_with(start) == (route->placement == placement);
      CHECK_MESSAGE(is_right, std::string(route->path));
    }
  }
}

}  // namespace
}  // namespace mayfly::api
