#include "lib/rules/url_rule.h"

#include "lib/rules/presets.h"
#include "proxy/request_check.h"
#include "sandbox/egress/egress.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

// `rule` is a value of --allow-url or a preset, and `line` is METHOD HOST/PATH.
bool allows(const std::string& rule, std::string_view line) {
  const auto rules =
      rule.starts_with('@') ? must(parse_allow_host(rule)) : std::vector{must(parse_allow_url(rule))};
  const std::size_t space = line.find(' ');
  const std::size_t slash = line.find('/');
  const Authority destination{std::string(line.substr(space + 1, slash - space - 1)), 443};
  const HttpHead head{.method = std::string(line.substr(0, space)),
                      .target = std::string(line.substr(slash))};
  return check_request(head, url_rules_at(rules, destination), destination, true).has_value();
}

}  // namespace

TEST_CASE("a URL rule has one spelling") {
  const auto spelt = [](const char* text) { return must(parse_allow_url(text)).text; };
  CHECK(spelt(" get, Head  HTTPS://PyPI.org.:443/%73imple/* ") == "GET,HEAD https://pypi.org/simple/*");
  CHECK(spelt("http://a.test") == "http://a.test/");
  CHECK(spelt("https://[2001:DB8::1]/é%2f") == "https://[2001:db8::1]/%C3%A9%2F");
  CHECK(spelt("PUT http://a.test:443/@x") == "PUT http://a.test:443/@x");
  for (const char* text :
       {"", "GET", "a.test/x", "ftp://a.test/", "GET POST https://a.test/", "GET, https://a.test/",
        "https://*.a.test/", "https://a.test*", "https://a.test/*/x", "https://a.test/**",
        "https://a.test/?q", "https://a.test/#f", "https://u:p@a.test/", "https://a.test/a b", "https:///x",
        "https://a.test:0/", "https://a.test/a/../b", "https://a.test/%"}) {
    CAPTURE(text);
    CHECK(!parse_allow_url(text));
  }
  const auto refused = validate({.allow_urls = {"https://me:hunter2@a.test/"}});
  CHECK((!refused && refused.error().field == "allow_urls" &&
         refused.error().message.find("hunter2") == std::string::npos));
}

TEST_CASE("a rule allows its methods, and its path or the paths under it") {
  CHECK(allows("GET https://a.test/ok", "GET a.test/ok?any=query"));
  CHECK(allows("GET https://a.test/ok/*", "GET a.test/%6Fk/"));
  CHECK(allows("https://a.test/ok*", "DELETE a.test/okay"));
  for (const char* path :
       {"/ok/@scope%2fname", "/ok/./Packages", "/ok/a...b", "/ok/100%25", "/ok/x;y=1", "/ok//x"})
    CHECK(allows("GET https://a.test/ok/*", std::string("GET a.test") + path));
  for (const char* line :
       {"HEAD a.test/ok", "get a.test/ok", "GET a.test/ok/", "GET a.test/OK", "GET a.test/ok;x",
        "GET a.test//ok", "GET b.test/ok", "GET a.test/ok?x&%5Fmethod=PUT", "GET a.test/ok?.method=PUT"}) {
    CAPTURE(line);
    CHECK(!allows("GET https://a.test/ok", line));
  }
}

TEST_CASE("a path that some server reads as leaving its prefix is refused") {
  for (const char* path : {"/ok/..",           "/ok/../x",           "/ok/%2e%2E/x",
                           "/ok/.%2e/x",       "/ok/..%2fx",         "/ok/a%2f..%2f..%2fx",
                           "/ok/..;/x",        "/ok/..%3b/x",        "/ok/..\\x",
                           "/ok/..%5cx",       "/ok/%252e%252e/x",   "/ok/%25252525252e",
                           "/ok/%%32e%%32e/x", "/ok/%c0%ae%c0%ae/x", "/ok/%u002e%u002e/x",
                           "/ok/．．/x",       "/ok/..／x",          "/ok/..%20/x",
                           "/ok/.../x",        "/ok/.%09./x",        "/ok/..%00/x",
                           "/ok/..%3f",        "/ok/x#/y",           "/ok/%0d%0aHost:",
                           "/ok%2fx",          "/x/../ok/y"}) {
    CAPTURE(path);
    CHECK(!allows("GET https://a.test/ok/*", std::string("GET a.test") + path));
  }
}

TEST_CASE("a rule holds for one scheme and one port, and a fetch takes no body of either kind") {
  const Rule rule = must(parse_allow_url("GET https://a.test:8443/*"));
  const auto passes = [rules = std::array{&rule}](const HttpHead& head, std::uint16_t port, bool over_tls) {
    return check_request(head, rules, {"a.test", port}, over_tls).has_value();
  };
  const HttpHead fetch{.method = "GET", .target = "/x"};
  CHECK(passes(fetch, 8443, true));
  CHECK(!passes(fetch, 8443, false));
  CHECK(!passes(fetch, 443, true));
  HttpHead with_length = fetch, with_chunks = fetch;
  with_length.content_length = 1;
  with_chunks.chunked = true;
  CHECK(!passes(with_length, 8443, true));
  CHECK(!passes(with_chunks, 8443, true));
}

TEST_CASE("a denial offers no flag for a target that is no path, or for a path too long to log") {
  for (const std::string& target : {std::string("*"), "/" + std::string(max_logged_path, 'x')}) {
    const auto verdict = check_request({.method = "GET", .target = target}, {}, {"a.test", 443}, true);
    CHECK((!verdict && verdict.error().hint.empty()));
  }
}

TEST_CASE("every preset has a form that only reads") {
  for (const auto& [preset, host] : {std::pair("@conda", "repo.anaconda.com"),
                                     {"@crates", "crates.io"},
                                     {"@debian", "deb.debian.org"},
                                     {"@dockerhub", "registry-1.docker.io"},
                                     {"@github", "api.github.com"},
                                     {"@go", "proxy.golang.org"},
                                     {"@huggingface", "cas-server.xethub.hf.co"},
                                     {"@maven", "repo1.maven.org"},
                                     {"@npm", "registry.npmjs.org"},
                                     {"@pypi", "pypi.org"},
                                     {"@internet", "a.test"}}) {
    CAPTURE(preset);
    const std::string reading = std::string(preset) + ":read";
    CHECK(allows(reading, fmt::format("GET {}/x", host)));
    for (const char* method : {"POST", "PUT", "PATCH", "DELETE"})
      CHECK(!allows(reading, fmt::format("{} {}/x", method, host)));
    CHECK((rule_covers(preset, reading) && !rule_covers(reading, preset) && rule_covers(reading, reading)));
  }
  CHECK(allows("@github:read", "POST github.com/me/it.git/git-upload-pack"));
  for (const char* path : {"/me/it/git-receive-pack", "/me/it/create/main/git-upload-pack",
                           "/me/it%2Fcreate%2Fmain/git-upload-pack", "/me/it;/git-upload-pack",
                           "/me//git-upload-pack", "/me/./git-upload-pack"})
    CHECK(!allows("@github:read", std::string("POST github.com") + path));
  CHECK(allows("@go", "GET storage.googleapis.com/proxy-golang-org-prod/x.zip"));
  CHECK(!allows("@go", "GET storage.googleapis.com/mine/x"));
  CHECK(!parse_allow_host("@pypi:write"));
}

TEST_CASE("a ceiling covers only the requests that it allows") {
  CHECK(rule_covers("a.test:443", "GET https://a.test/x"));
  CHECK(rule_covers("@pypi:read", "GET https://pypi.org/simple/*"));
  CHECK(rule_covers("@internet", "*.com"));
  CHECK(rule_covers("https://a.test/x/*", "GET,PUT https://a.test/x/y*"));
  CHECK(!rule_covers("@internet", "203.0.113.1"));
  CHECK(!rule_covers("*.com", "@internet"));
  CHECK(!rule_covers("@pypi:read", "pypi.org"));
  CHECK(!rule_covers("@pypi:read", "https://pypi.org/*"));
  CHECK(!rule_covers("GET https://a.test/x", "GET https://a.test/x*"));
  CHECK(!rule_covers("GET https://a.test/*", "GET http://a.test/x"));
  CHECK(!rule_covers("GET https://a.test:81/*", "GET http://a.test:81/x"));
  CHECK(!rule_covers("GET https://a.test/*", "GET https://a.test:8443/x"));
  CHECK(!rule_covers("GET https://a.test/x/*", "GET https://a.test/y"));
  CHECK(!rule_covers("GET https://a.test/*", "GET,PUT https://a.test/x"));
}

TEST_CASE("rules that allow more or less than they seem to get a warning") {
  CHECK(
      warnings_about({.allow_hosts = {"@pypi:read", "@go", "*.a.test"}, .allow_urls = {"https://x.a.test/"}})
          .empty());
  CHECK(warnings_about({.allow_hosts = {"@internet"}}).size() == 1);
  CHECK(warnings_about({.allow_hosts = {"@github", "@github:read"}}).size() == 1);
}

}  // namespace mayfly::proxy
