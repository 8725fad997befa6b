// What of the user's settings an agent gets, how a profile is read, and how a session is summed up.
#include "cli/agent/settings_filter.h"
#include "cli/agent/summary.h"
#include "tests/unit/checks.h"

namespace mayfly::cli {
namespace {

Json json(std::string_view text) { return must(parse_json(text)); }

Json masked(Json value) {
  mask_tokens(value);
  return value;
}

TEST_CASE("only the listed keys of a settings file are selected") {
  const Json settings = json(R"({"model": "m", "env": {"A": "b"}, "ui": 3, "servers": {
      "one": {"command": "c", "args": ["a"], "env": {"K": "v"}}, "two": {"headers": {}}, "three": 1}})");
  CHECK(select_keys(settings, {"model", "absent", "ui.theme", "servers.*.command", "servers.*.args"}) ==
        json(R"({"model": "m", "servers": {"one": {"command": "c", "args": ["a"]}}})"));
}

TEST_CASE("tokens in the strings of a settings file are overwritten") {
  for (const auto& [text, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"Bash(API_KEY=short curl:*)", "Bash(API_KEY=WITHHELD curl:*)"},
           {"Bash(export AWS_SECRET_ACCESS_KEY='ab/cd+ef')", "Bash(export AWS_SECRET_ACCESS_KEY='WITHHELD')"},
           {R"(curl -H "Authorization: Bearer abc" x)", R"(curl -H "Authorization: Bearer WITHHELD" x)"},
           {R"(curl -d '{"token": "abc"}')", R"(curl -d '{"token": "WITHHELD"}')"},
           {"tool --password hunter2 --verbose", "tool --password WITHHELD --verbose"},
           {"curl -u me:hunter2 x", "curl -u WITHHELD x"},
           {"postgres://me:p@ss@db/app", "postgres://WITHHELD@db/app"},
           {"https://a.test/mcp?apiKey=abc&x=1", "https://a.test/mcp?apiKey=WITHHELD&x=1"},
           {"https://a.test/s/3f2b8c1e-9a4d-4e7f-b6a2-5c8d9e0f1a2b/sse", "https://a.test/s/WITHHELD/sse"},
           {"notify ghp_x7Kq2mN9pL4vR8sT1wY6zA3bC5dE0fGhJkMn", "notify WITHHELD"},
           {"notify sk-ant-api03-xKqmNpLvRsTwYzAbCdEfGhJk", "notify WITHHELD"}})
    CHECK(masked(text) == expected);
  CHECK(
      masked(json(R"({"args": ["--api-key", "abc", "next", "--token"], "b": "c", "d": {"X-Auth": "e"}})")) ==
      json(
          R"({"args": ["--api-key", "WITHHELD", "next", "--token"], "b": "c", "d": {"X-Auth": "WITHHELD"}})"));
}

TEST_CASE("a long string with no spaces is read once") {
  std::string path;
  while (path.size() < 1'000'000) path += "a/";
  CHECK(masked(path + "token=abc") ==
        masked(path).get<std::string>() + masked("token=abc").get<std::string>());
}

TEST_CASE("ordinary settings hold no token") {
  Json settings = json(R"json(["Bash(gh auth:*)", "Read(./secrets/**)", "claude-sonnet-4-5-20250929",
      "@modelcontextprotocol/server-sequential-thinking", "mcp__github__create_pull_request_review",
      "Bearer ${TOKEN}", "API_KEY=$KEY run", "ssh://git@a.test/r", "https://a.test/@me/x", "The key to it",
      "python3 -u a.py", "-u 1000:1000", "--no-auth", "--port", "~/.claude/hooks/formatTypeScriptFilesOnSave.sh"])json");
  CHECK(!mask_tokens(settings));
}

TEST_CASE("settings files are read as people save them, and an error does not quote one") {
  CHECK(must(parse_settings("a.json", "\xEF\xBB\xBF// mine\r\n{\"a\": 1}\r\n")) == json(R"({"a": 1})"));
  CHECK(must(parse_settings("a.json", "\n")) == Json::object());
  const Json table = json(R"({"a": "\"q\"\n", "n": [1, 2.5, true], "p": {"/x.y": {"l": [{"k": 1}]}}})");
  CHECK(must(parse_settings("a.toml", format_settings("a.toml", table))) == table);
  CHECK(parse_settings("a.toml", "\nkey = hunter2").error().message == "line 2 is not valid TOML");
  CHECK(parse_settings("a.json", R"({"key": hunter2})").error().message == "it is not a JSON object");
  CHECK(!parse_settings("a.json", R"({"a":)" + std::string(100'000, '[')));
}

TEST_CASE("a profile of version 1 is read, and a mistake in one is named") {
  const auto parse = [](const std::string& fields) {
    return Profile::parse("a", "a.json", R"({"version": 1, "program": "a")" + fields + "}");
  };
  const Profile profile = must(parse(R"(, "policy": {"allow_hosts": ["a.test"]}, "copy": [".a/b"])"));
  CHECK((profile.policy.at(0).value == "a.test" && profile.copied == Words{".a/b"} && !profile.outside));
  for (const auto& [fields, named] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"(, "copi": [])", "copy"},
           {R"(, "conversations": "/etc")", "conversations"},
           {R"(, "copy": ["~/.a"])", "~/.a"},
           {R"(, "keys": ["K"])", "key_hosts"},
           {R"(, "policy": {"allow_host": []})", "allow_hosts"},
           {R"(, "settings": [{"path": "a.yaml"}])", ".toml"},
           {R"(, "outside": {})", "probe"}})
    CHECK(parse(fields).error().message.find(named) != std::string::npos);
  CHECK(!Profile::parse("a", "a.json", R"({"version": 2, "program": "a"})"));
}

TEST_CASE("a value that is substituted is not read again") {
  CHECK(substitute("{a} ${b%/} {{b}}", {{"a", "{b}"}, {"b", "c"}}) == "{b} ${b%/} {c}");
}

TEST_CASE("a session's summary has what lasted, and is short") {
  SessionSummary summary("/p");
  const auto change = [&](const std::string& path, const char* kind) {
    summary.add({{"event", "file_out"}, {"path", path}, {"change", kind}});
  };
  change("/p/temporary", "added");
  change("/p/temporary", "modified");
  change("/p/temporary", "deleted");
  change("/opt/mayfly/conversations/a", "added");
  summary.add(
      {{"event", "file_withheld"}, {"path", "/p/node_modules"}, {"direction", "out"}, {"reason", "ignored"}});
  CHECK(summary.lines() == Words{"changed: no file", "contacted: no host"});
  change("/.mayfly-git/0/objects/0c/1d", "added");
  for (const char* path : {"/p/a", "/p/big"})
    summary.add({{"event", "file_withheld"}, {"path", path}, {"direction", "out"}, {"reason", "lost"}});
  for (char name = 'a'; name < 'k'; ++name) change(std::string("/p/") + name, "deleted");
  CHECK(summary.lines()[0] == "changed: a, b, c, d, e, f, g, h and 2 more; git's state");
  CHECK(summary.lines()[2] == "could not be written back: big");
}

}  // namespace
}  // namespace mayfly::cli
