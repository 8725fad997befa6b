// The proxy's rules, and the names, DNS queries and packets that a guest sets against them.
#include <netinet/ip.h>

#include "lib/base/text.h"
#include "proxy/dns.h"
#include "proxy/packets.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace proxy;
using namespace std::literals;

enum Subject : std::uint8_t { rule_and_host, whole_spec, dns_query, ip_packet, subject_count };

// The log names a rule by its text, and a denial's hint is pasted into a command line.
void judge_host(std::string_view rule_text, std::string_view asked) {
  const auto rule = Rule::parse(rule_text);
  if (!rule) return;
  const auto again = Rule::parse(rule->text);
  EXPECT(again && again->text == rule->text && again->covers(*rule) && rule->covers(*again));

  auto destination = Authority::split(asked);
  const auto host = destination ? canonical_host(destination->host) : Failure(destination.error());
  if (!host) return;
  EXPECT(canonical_host(*host) == *host);
  EXPECT(host->find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.:") == std::string::npos);
  destination->host = *host;
  const Settings settings{.rules = {*rule}, .synthetic_range = {Address::from_v4(0xc6120000), 111}};
  const Policy policy(settings);
  if (policy.check_destination(*destination) && !rule->range) {
    EXPECT(rule->subdomains ? host->ends_with("." + rule->name) : *host == rule->name);
  }
  if (const auto address = Address::parse(*host); address && !rule->range) {
    EXPECT(policy.check_address(*address, 443, false).has_value() != reserved_block(*address).has_value());
  }
}

void use_spec(Input& input) {
  const auto text = [&input] { return std::string(input.part()); };
  const EgressSpec spec{{text(), text()}, {text()}, {}, text(), text(), {{text(), {text()}, text()}}};
  const auto settings = Settings::parse(spec);
  if (!settings) return;
  Policy policy(*settings);
  for (const std::string name : {"a.example", "b.example"}) {
    const auto address = policy.synthetic_address(name);
    EXPECT(!address || (settings->synthetic_range.contains(*address) && policy.host_at(*address) == name));
  }
}

void answer(std::string_view query) {
  static const Settings settings = Settings::parse({.allow_hosts = {"example.com", "*.example.org"}}).value();
  Policy policy(settings);
  const auto reply = answer_query(query, policy);
  if (!reply) return;
  const std::string& name = reply->record.destination.host;
  EXPECT(reply->message.size() <= 1024 && printable(name) == name);
  EXPECT(reply->record.address.empty() || name == "example.com" || name.ends_with(".example.org"));
}

std::string query_for(const std::string& labels, char type) {
  return pack(dns_query) + "id\1\0\0\1\0\0\0\0\0\0"s + labels + "\0\0"s + type + "\0\1"s;
}

}  // namespace

void run(Input input) {
  switch (input.byte() % subject_count) {
    case rule_and_host: {
      const std::string_view rule = input.part();
      return judge_host(rule, input.rest());
    }
    case whole_spec: return use_spec(input);
    case dns_query: return answer(input.rest());
    default:
      const auto attempt = read_attempt(input.rest());
      EXPECT(!attempt || attempt->refusal.size() <= 96);
  }
}

std::vector<std::string> seeds() {
  std::vector<std::string> all{
      pack(rule_and_host) + part("*.Example.com.:8443") + "a.example.com:8443",
      pack(rule_and_host) + part("bücher.example") + "xn--bcher-kva.example:443",
      pack(rule_and_host) + part("10.0.0.0/8:22") + "0xa.1:22",
      pack(rule_and_host) + part("[2001:db8::/32]:80") + "[::ffff:127.0.0.1]:80",
      pack(rule_and_host) + part("example.com") + "[64:ff9b::a00:1]:443",
      pack(whole_spec) + part("*.example.com") + part("198.18.0.0/30") + part("10.0.0.0/8") +
          part("http://u%40:p@proxy.example:3128/") + part("198.18.0.0/28") + part("TOKEN") +
          part("api.example.com:443") + "value",
      query_for("\7example\3com", 1),
      query_for("\1A\7example\3org", 28),
      query_for("\0011\7in-addr\4arpa", 12),
  };
  for (const std::uint8_t protocol : std::array<std::uint8_t, 3>{IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP}) {
    all.push_back(pack(ip_packet, iphdr{.ihl = 5, .version = 4, .protocol = protocol}) + "\x08" +
                  std::string(19, '\2'));
  }
  return all;
}

}  // namespace mayfly::fuzz
