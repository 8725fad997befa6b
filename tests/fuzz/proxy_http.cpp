// One connection through the proxy: its first bytes, then requests and replies, with secrets in play.
#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "proxy/http_exchange.h"
#include "proxy/request_check.h"
#include "proxy/tls.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace proxy;
using namespace std::literals;

enum Flag : std::uint8_t { verified = 1, forward_proxy = 2, own_credentials = 4 };

constexpr const char* host_name = "example.com";

const std::vector<Secret>& secrets() {
  static const std::vector<Secret> all{
      {"OURS", {Rule::parse(host_name).value()}, "our/secret", "<ours>"},
      {"OTHER", {Rule::parse("example.org").value()}, "other-secret", "<other>"},
  };
  return all;
}

// Reads what the proxy sent, as the server would. It must parse, and be for no other host.
void check_requests(std::string_view sent) {
  HttpReader reader(HttpReader::Kind::requests);
  reader.feed(sent);
  for (;;) {
    const auto event = reader.next();
    EXPECT(event);
    if (*event == HttpReader::Event::need_more) return;
    const HttpHead& head = reader.head();
    if (*event == HttpReader::Event::end && !head.values("upgrade").empty()) return;
    if (*event != HttpReader::Event::head) continue;
    EXPECT(head.values("content-length").size() + head.values("transfer-encoding").size() <= 1);
    for (const std::string_view host : head.values("host")) EXPECT(to_lower(host).starts_with(host_name));
    for (const HttpField& field : head.fields) EXPECT(field.value.find_first_of("\r\n") == std::string::npos);
  }
}

void read_opening(std::string_view bytes, std::uint16_t port) {
  static Tls tls = Tls::create({}, false).value();
  if (recognise(bytes, port) != Protocol::tls) return;
  const auto hello = tls.read_hello(bytes);
  EXPECT(!hello || !*hello || (*hello)->server_name.size() < bytes.size());
}

// RFC 8446, section 4.1.2, with a server name and an ALPN offer.
std::string client_hello() {
  const auto sized = [](const std::string& bytes) {
    return byte(0) + byte(static_cast<int>(bytes.size())) + bytes;
  };
  const std::string extensions =
      "\0\0"s + sized(sized(byte(0) + sized(host_name))) + "\0\x10"s + sized(sized("\x08http/1.1"));
  const std::string hello =
      "\3\3" + std::string(32, 'r') + byte(0) + sized("\x13\1") + "\1\0"s + sized(extensions);
  return "\x16\3\1" + sized("\1\0"s + sized(hello));
}

}  // namespace

// After the flags, the parts come from the guest and the server in turn.
void run(Input input) {
  const std::uint8_t flags = input.byte();
  const Authority destination{host_name, 443};
  const UpstreamProxy upstream{{"proxy.example", 3128}, "user:password"};
  CookieJar cookies;
  HttpExchange exchange({.destination = destination,
                         .secrets = secrets(),
                         .verified = (flags & verified) != 0,
                         .forward_proxy = (flags & forward_proxy) != 0 ? &upstream : nullptr,
                         .on_secret = [](const Secret&, const Result<>&) { return Result<>(); },
                         .on_event = [](const Secret&, SecretEvent) { return Result<>(); },
                         .cookies = (flags & own_credentials) != 0 ? nullptr : &cookies});
  std::string from_guest;
  std::string to_server;
  while (!input.empty()) {
    const std::string_view bytes = input.part();
    if (from_guest.empty() && !bytes.empty()) read_opening(bytes, flags < 0x80 ? 443 : 8080);
    from_guest += bytes;
    const auto request = exchange.from_guest(bytes);
    if (!request) {
      exchange.refusal(request.error());
      break;
    }
    to_server += *request;
    if (!exchange.from_server(input.part())) break;
  }
  exchange.server_ended();
  check_requests(to_server);

  // A value that leaves where it may not can only be the guest's own guess.
  for (const Secret& secret : secrets()) {
    if ((flags & verified) != 0 && secret.applies_to(destination)) continue;
    EXPECT(to_server.find(secret.value) == std::string::npos ||
           from_guest.find(secret.value) != std::string::npos);
  }
}

std::vector<std::string> seeds() {
  const std::string host = " HTTP/1.1\r\nHost: example.com\r\n";
  const std::string chunks = "Transfer-Encoding: chunked\r\n\r\n";
  const std::vector<std::string> talks{
      part("GET /a%2F" + host + "Authorization: Bearer <ours>\r\nX: <other>\r\n\r\n") +
          part("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\nour/se") + part("") + "cret\r\n",
      part("POST https://example.com:443/?q" + host + "Authorization: Basic " + to_base64("u:<ours>") +
           "\r\n" + chunks + "3;x=y\r\nabc\r\n0\r") +
          part("HTTP/1.1 100 Continue\r\n\r\n") + part("\nSum: 1\r\n\r\n") + "HTTP/1.1 200 OK\r\n" + chunks +
          "2\r\nok\r\n0\r\nT: t\r\n\r\n",
      part("\r\nHEAD /" + host + "\r\nPUT /" + host + "Content-Length: 2\r\nFolded: a\r\n b\r\n\r\nhi") +
          "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nHTTP/1.0 404 No\r\n\r\nuntil the end",
      part("GET /" + host + "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n") +
          part("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n\x01\x02hi") + part("frame") +
          "\x89\x01!\x80\x02ho",
      "OPTIONS *" + host + "Upgrade: h2c\r\nProxy-Authorization: x\r\n\r\nTRACE / HTTP/1.0\r\n\r\n",
  };
  std::vector<std::string> all{byte(0) + "SSH-2.0-client\r\n", byte(0x80) + client_hello()};
  for (const std::string& talk : talks) {
    for (const Flag flag : {verified, forward_proxy}) all.push_back(pack(flag) + talk);
  }
  return all;
}

}  // namespace mayfly::fuzz
