#include "proxy/policy.h"

#include <random>

#include "lib/base/text.h"
#include "proxy/dns.h"
#include "proxy/packets.h"
#include "proxy/request_check.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

using namespace std::string_literals;

struct Fixture {
  explicit Fixture(const EgressSpec& spec) : settings(must(Settings::parse(spec))), policy(settings) {}

  bool may_dial(const char* address, std::uint16_t port = 443, bool own = false) const {
    return policy.check_address(*Address::parse(address), port, own).has_value();
  }

  Settings settings;
  Policy policy;
};

std::string query_for(const std::string& labels, char type = 1) {
  return *from_hex("123401000001000000000000") + labels + "\0\0"s + type + "\0\1"s;
}

}  // namespace

TEST_CASE("a denied host stays shut whatever allows it, by name, by port and by address") {
  const Fixture rules({.allow_hosts = {"@internet", "a.test:8080"}, .deny_hosts = {"a.test", "b.test:80"}});
  CHECK((!rules.policy.check_name("a.test") && !rules.policy.check_destination({"a.test", 8080})));
  CHECK((rules.policy.check_name("b.test") && rules.policy.check_destination({"b.test", 443})));
  CHECK(!rules.policy.check_destination({"b.test", 80}));
  CHECK((rules.may_dial("1.1.1.1") &&
         !Fixture({.allow_hosts = {"@internet"}, .deny_hosts = {"1.1.1.1"}}).may_dial("1.1.1.1")));
}

TEST_CASE("reserved addresses stay closed under the widest rules") {
  const Fixture wide({.allow_hosts = {"0.0.0.0/0", "::/0"}});
  for (const char* address : {"0.0.0.0",
                              "0.1.2.3",
                              "10.255.255.255",
                              "100.64.0.1",
                              "100.127.255.255",
                              "127.9.9.9",
                              "169.254.7.7",
                              "172.16.0.1",
                              "172.31.255.255",
                              "192.168.0.1",
                              "224.0.0.1",
                              "240.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "::10.0.0.1",
                              "::ffff:127.0.0.1",
                              "64:ff9b::a00:1",
                              "64:ff9b:1::1",
                              "2001::1",
                              "2002:a00:1::",
                              "fd00::1",
                              "fe80::1",
                              "fec0::1",
                              "ff02::1"}) {
    CAPTURE(address);
    CHECK(!wide.may_dial(address));
  }
  for (const char* address :
       {"9.255.255.255", "100.128.0.0", "172.32.0.0", "::ffff:203.0.113.1", "2001:db8::1"}) {
    CHECK(wide.may_dial(address));
    CHECK(!wide.may_dial(address, 443, true));
  }
}

TEST_CASE("a rule opens its addresses on its ports, and --allow-private opens no destination") {
  const Fixture open(
      {.allow_hosts = {"10.1.0.0/16:5432", "203.0.113.1"}, .allow_private = {"fd00::/8", "127.0.0.1"}});
  CHECK(open.may_dial("10.1.2.3", 5432));
  CHECK(!open.may_dial("10.1.2.3", 443));
  CHECK(!open.may_dial("10.2.0.1", 5432));
  CHECK(open.may_dial("203.0.113.1", 443, true));
  CHECK(open.may_dial("fd00::1"));
  CHECK(open.may_dial("127.0.0.1", 80, true));
  CHECK(!open.policy.check_destination({"127.0.0.1", 80}));
}

TEST_CASE("from an emulated host, the real one is this machine") {
  const OuterHost outer{{"127.0.0.1", "203.0.113.1"}, "10.0.2.2"};
  const Fixture wide({.allow_hosts = {"10.0.0.0/8"}, .allow_private = {"10.0.0.0/8"}, .outer_host = outer});
  CHECK(wide.may_dial("10.0.3.2"));
  CHECK(wide.may_dial("203.0.113.2"));
  for (const char* address : {"10.0.2.2", "127.0.0.1", "203.0.113.1"}) CHECK(!wide.may_dial(address));
  CHECK(Fixture({.allow_hosts = {"10.0.2.2"}, .outer_host = outer}).may_dial("10.0.2.2"));

  const Address loopback = *Address::parse("127.0.0.1");
  CHECK(wide.policy.way_to(loopback).text() == "10.0.2.2");
  CHECK(Fixture({.allow_hosts = {"a"}}).policy.way_to(loopback) == loopback);
}

TEST_CASE("synthetic addresses are stable, avoid real ones, and run out safely") {
  Fixture small({.allow_hosts = {"*.test", "192.0.2.2/31"}, .synthetic_range = "192.0.2.0/28"});
  CHECK(must(small.policy.synthetic_address("a.test")).text() == "192.0.2.1");
  CHECK(must(small.policy.synthetic_address("b.test")).text() == "192.0.2.4");
  for (int n = 0; n < 10; ++n) must(small.policy.synthetic_address(fmt::format("n{}.test", n)));
  CHECK(fails_with(small.policy.synthetic_address("last.test"), "is taken"));
  CHECK(small.policy.host_at(must(small.policy.synthetic_address("a.test"))) == "a.test");
}

TEST_CASE("a sandbox gets only so many names") {
  Fixture many({.allow_hosts = {"*.test"}});
  for (std::size_t n = 0; n < Policy::max_names; ++n)
    must(many.policy.synthetic_address(fmt::format("n{}.test", n)));
  CHECK(fails_with(many.policy.synthetic_address("last.test"), "has used 16384 names"));
}

TEST_CASE("lookups are answered from policy") {
  Fixture dns({.allow_hosts = {"*.test"}});
  const auto ask = [&](const std::string& query) { return answer_query(query, dns.policy).value(); };
  const auto code = [](const DnsAnswer& answer) { return answer.message.at(3) & 15; };
  const DnsAnswer allowed = ask(query_for("\1A\4TEST"));
  CHECK(allowed.record.destination.host == "a.test");
  CHECK(allowed.message.ends_with("\xc6\x12\0\1"s));
  for (const char type : {'\x1c', '\x10'}) {
    const DnsAnswer empty = ask(query_for("\1a\4test", type));
    CHECK(code(empty) == 0);
    CHECK(empty.message.at(7) == 0);
  }
  Fixture exact({.allow_hosts = {"a.test"}});
  CHECK(answer_query(query_for("\5_http\4_tcp\1a\4test", '\x21'), exact.policy).value().record.outcome);
  CHECK(!answer_query(query_for("\5_http\4_tcp\1a\4test"), exact.policy).value().record.outcome);
  CHECK(ask(query_for("\4test")).record.outcome.error().hint == "--allow-host test");
  for (const std::string& odd :
       {"\6a.test"s, "\3a\0b\4test"s, "\4$(x)\4test"s, "\1*\4test"s, "\003127\0011"s, ""s}) {
    const DnsAnswer denied = ask(query_for(odd));
    CHECK(code(denied) == 3);
    CHECK(denied.record.outcome.error().hint.empty());
  }
  CHECK(!answer_query(allowed.message, dns.policy));
}

TEST_CASE("damaged queries and packets are dropped, or get a small answer") {
  Fixture dns({.allow_hosts = {"a.test"}});
  const std::string syn =
      *from_hex("450000280000400040060000c0000002cb007114c00001bb00000001000000005002000000000000");
  CHECK(read_attempt(syn)->port == 443);
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = round % 2 == 0 ? query_for("\1a\4test") : syn;
    for (int flips = 0; flips < 2; ++flips) bytes[dice() % bytes.size()] = static_cast<char>(dice());
    bytes.resize(bytes.size() - dice() % 3);
    if (const auto answer = answer_query(bytes, dns.policy)) {
      CHECK(answer->record.outcome.has_value() == (answer->record.destination.host == "a.test"));
    }
    if (const auto attempt = read_attempt(bytes)) CHECK(attempt->refusal.size() <= 96);
  }
}

TEST_CASE("the first bytes tell the protocol") {
  CHECK(recognise("\x16\x03", 443) == Protocol::undecided);
  CHECK(recognise("\x16\x03\x01\x02\x00\x01"s, 5000) == Protocol::tls);
  CHECK(recognise("\x16\x03\x00\x00\x07\x00"s, 5000) == Protocol::other);
  CHECK(recognise("\0anything"s, 443) == Protocol::http);
  CHECK(recognise("SSH-2.0-Open", 443) == Protocol::undecided);
  CHECK(recognise("SSH-2.0-OpenSSH_9.2\r\n", 443) == Protocol::other);
  CHECK(recognise("SSH-2.0-x / HTTP/1.1\r\n", 80) == Protocol::http);
  CHECK(recognise("GET / HT", 8080) == Protocol::part_line);
  CHECK(recognise("\r\nget / http/1.1\n", 8080) == Protocol::http);
  CHECK(recognise("GET /" + std::string(70000, 'a'), 8080) == Protocol::http);
  CHECK(recognise("GET key\r\n", 6379) == Protocol::other);
  CHECK(recognise("PRI * HTTP/2.0\r\n", 50051) == Protocol::other);
}

}  // namespace mayfly::proxy
