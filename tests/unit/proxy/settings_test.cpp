#include "lib/policy/spec.h"
#include "lib/rules/presets.h"
#include "lib/rules/protocol.h"
#include "lib/rules/rule.h"
#include "sandbox/egress/egress.h"
#include "tests/unit/checks.h"

namespace mayfly::rules {

TEST_CASE("a rule has one spelling") {
  const std::pair<const char*, const char*> cases[] = {
      {"Example.COM.", "example.com"},
      {"*.Example.com:8443", "*.example.com:8443"},
      {"Bücher.example", "xn--bcher-kva.example"},
      {"faß.example", "xn--fa-hia.example"},
      {"_dmarc.example", "_dmarc.example"},
      {"127.1", "127.0.0.1"},
      {"0x7f000001:81", "127.0.0.1:81"},
      {"2130706433", "127.0.0.1"},
      {"[::ffff:10.0.0.1]:5432", "10.0.0.1:5432"},
      {"10.0.0.0/8:22", "10.0.0.0/8:22"},
      {"2001:DB8::/32", "2001:db8::/32"},
      {"[2001:db8::1]:443", "[2001:db8::1]:443"},
      {"cafe", "cafe"},
  };
  for (const auto& [typed, canonical] : cases) CHECK(must(Rule::parse(typed)).text == canonical);
}

TEST_CASE("a bad rule is refused by name") {
  for (const char* value : {"",
                            ".",
                            "*",
                            "*.",
                            "a*.example",
                            "a.*.example",
                            "a..b",
                            "a b",
                            "a\nb",
                            "-a.example",
                            "https://example.com",
                            "example.com/path",
                            "a,b",
                            "a:0",
                            "a:65536",
                            "a:",
                            "a:http",
                            "fe80::1%eth0",
                            "[a]:80",
                            "[::1]80",
                            "10.0.0.1/8",
                            "10.0.0.0/33",
                            "1.2.3.256",
                            "*.10.0.0.1",
                            "1.2.3.4 x",
                            "@nope",
                            "\xff.example",
                            "u@example.com"}) {
    CAPTURE(value);
    CHECK(fails_with(validate({.allow_hosts = {value}}), "--allow-host '"));
  }
  CHECK(fails_with(validate({.allow_hosts = {std::string(64, 'a') + ".example"}}), "1 to 63"));
  CHECK(fails_with(validate({.allow_hosts = {"10.0.0.1/8"}}), "that range is 10.0.0.0/8"));
  CHECK(fails_with(validate({.allow_hosts = std::vector<std::string>(5000, "a")}), "at most 4096"));
  for (const auto& preset : presets) must(validate({.allow_hosts = {std::string(preset.name)}}));
}

TEST_CASE("the other options are checked, and no error shows a password or a value") {
  CHECK(fails_with(validate({.allow_private = {"intranet"}}), "--allow-private 'intranet'"));
  CHECK(fails_with(validate({.upstream_proxy = "socks5://me:hunter2@p"}), "--upstream-proxy '...@p'"));
  must(validate({.upstream_proxy = "HTTP://me:p%40ss@[::1]:3128/"}));
  for (const char* range : {"192.0.0.0/16", "127.0.0.0/16", "fd00::/64", "10.0.0.0/30"}) {
    CHECK(fails_with(validate({.synthetic_range = range}), "--synthetic-range"));
  }

  SecretSpec secret = must(parse_secret("TOKEN@a.example,*.b.example:8443"));
  CHECK(secret.hosts == std::vector<std::string>{"a.example", "*.b.example:8443"});
  const auto with_value = [&](const char* value, const char* allowed) {
    secret.value = value;
    return validate({.allow_hosts = {"a.example", allowed}, .secrets = {secret}});
  };
  must(with_value("v", "x.b.example:8443"));
  CHECK(fails_with(with_value("v", "x.b.example"), "*.b.example:8443 is not an allowed host"));
  CHECK(fails_with(with_value("", "x.b.example:8443"), "empty"));
  CHECK(fails_with(with_value("v\r\nHost: x", "x.b.example:8443"), "line break"));
  for (const char* text : {"TOKEN", "TOKEN@", "@host", "1X@host", "T@a,,b"}) CHECK(!parse_secret(text));
  CHECK(parse_secret("TOKEN=hunter2@host").error().message.find("hunter2") == std::string::npos);
}

TEST_CASE("counts and sizes have limits") {
  EgressSpec ports;
  for (int port = 1; port <= 257; ++port) ports.allow_hosts.push_back(fmt::format("a:{}", port));
  CHECK(fails_with(validate(ports), "at most 256 different ports"));
  CHECK(fails_with(validate({.allow_private = std::vector<std::string>(4097, "::1")}), "at most 4096"));
  CHECK(fails_with(validate({.secrets = std::vector<SecretSpec>(65)}), "at most 64 secrets"));
  CHECK(fails_with(validate({.secrets = {{"T", ports.allow_hosts, "v"}}}), "at most 256 hosts"));
  CHECK(fails_with(validate({.secrets = {{"T", {"a"}, std::string(16385, 'v')}}}), "its value is over 16"));
}

TEST_CASE("a ceiling covers only what it would allow itself") {
  CHECK(rule_covers("*.example.com", "a.b.example.com:443"));
  CHECK(rule_covers("*.example.com", "*.b.example.com"));
  CHECK(rule_covers("@pypi", "PyPI.org"));
  CHECK(rule_covers("*.debian.org", "@debian"));
  CHECK(rule_covers("10.0.0.0/8", "10.1.0.0/16:80"));
  CHECK(rule_covers("0.0.0.0/0", "203.0.113.1"));
  CHECK(!rule_covers("0.0.0.0/0", "10.0.0.1"));
  CHECK(!rule_covers("*.example.com", "example.com"));
  CHECK(!rule_covers("*.example.com", "badexample.com"));
  CHECK(!rule_covers("example.com", "*.example.com"));
  CHECK(!rule_covers("example.com", "example.com:22"));
  CHECK(!rule_covers("example.com:443", "example.com"));
  CHECK(!rule_covers("pypi.org", "@pypi"));
  CHECK(!rule_covers("::/0", "203.0.113.1"));
  CHECK(!rule_covers("bad host", "bad host"));
}

TEST_CASE("a spec and a failure cross the socket unchanged") {
  const EgressSpec spec{.allow_hosts = {"a"}, .ca_files = {"/\xff"}, .secrets = {{"T", {"a"}, "\xfe\""}}};
  const EgressSpec copy = must(parse_spec(format_spec(spec)));
  CHECK(copy.ca_files == spec.ca_files);
  CHECK(copy.secrets.at(0).value == "\xfe\"");
  CHECK(fails_with(parse_spec(R"({"version":2})"), "version"));
  CHECK(parse_ready(format_ready(with_hint(fail("no"), "try this"))).error().hint == "try this");
}

}  // namespace mayfly::rules
