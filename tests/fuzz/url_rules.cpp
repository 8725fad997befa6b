// A URL rule, and a request's target that a guest sets against it.
#include <filesystem>

#include "lib/base/text.h"
#include "lib/rules/url_rule.h"
#include "proxy/request_check.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace proxy;

constexpr auto npos = std::string::npos;

// What servers are known to do to a path, as a choice of steps. It shares no code with the matcher.
enum Habit : std::uint8_t { decodes = 1, decodes_again = 2, drops_parameters = 4, takes_backslashes = 8 };

std::string unescape(std::string path) {
  for (std::size_t at = 0; (at = path.find('%', at)) != npos; ++at) {
    const auto byte = from_hex(to_lower(path.substr(at + 1, 2)));
    if (byte && byte->size() == 1) path.replace(at, 3, *byte);
  }
  return path;
}

std::string as_a_server_reads(std::string path, unsigned habits) {
  if ((habits & decodes) != 0) path = unescape(path);
  if ((habits & decodes_again) != 0) path = unescape(path);
  if ((habits & takes_backslashes) != 0) std::ranges::replace(path, '\\', '/');
  for (std::size_t at = 0; (habits & drops_parameters) != 0 && (at = path.find(';', at)) != npos;)
    path.erase(at, path.find('/', at) - at);
  return std::filesystem::path(path.substr(0, path.find('\0'))).lexically_normal();
}

Result<std::string> judge(const Rule& rule, const HttpHead& head) {
  const std::array rules{&rule};
  return check_request(head, rules, {"a.test", 443}, true);
}

void try_rule(std::string_view text) {
  const auto rule = parse_allow_url(text);
  if (!rule || rule->text.size() > 8192) return;
  const auto again = parse_allow_url(rule->text);
  EXPECT(again && again->text == rule->text && again->covers(*rule) && printable(rule->text) == rule->text);
}

void try_request(const HttpHead& head) {
  static const Rule under_ok = parse_allow_url("GET https://a.test/ok/*").value();
  const auto verdict = judge(under_ok, head);
  if (verdict) {
    EXPECT(head.method == "GET");
    for (unsigned habits = 0; habits < 16; ++habits) {
      // A server that decodes nothing may see another spelling of the prefix, but no other path.
      EXPECT(unescape(as_a_server_reads(std::string(path_of(head)), habits)).starts_with("/ok/"));
    }
  } else if (std::string flag = verdict.error().hint; !flag.empty()) {
    std::erase(flag, '\'');
    const auto offered = parse_allow_url(flag.substr(flag.find(' ')));
    EXPECT(offered && !offered->requests.value().is_prefix && judge(*offered, head));
  }
}

}  // namespace

void run(Input input) {
  const std::string_view rule = input.part();
  const std::string method(input.part().substr(0, 32));
  const std::string target(input.rest());
  try_rule(rule);
  if (!target.empty()) try_request({.method = method, .target = target});
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const char* target :
       {"/ok/a%2Fb;c?d=e&_method", "/ok/%2e./%252e;x/é", "https://a.test/%6fk/./x", "/no/it's*\\"}) {
    all.push_back(part("GET,put https://A.test:8443/%6fk/*") + part("GET") + target);
    all.push_back(part("http://[::1]/é") + part("POST") + target);
  }
  return all;
}

}  // namespace mayfly::fuzz
