// What a host that has a secret is sent, and what of its replies reaches the guest.
#include <random>

#include "lib/base/base64.h"
#include "proxy/http_exchange.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

using Edits = std::vector<SecretEvent>;

constexpr const char* stranger = "sk-0123456789abcdefghijklmn";

struct Talk {
  explicit Talk(const std::string& value = "s3cr3t/value", CookieJar* shared = nullptr)
      : secret{"TOKEN", {must(Rule::parse("api.test"))}, value, "PLACEHOLDER"},
        exchange({.destination = {"api.test", 443},
                  .secrets = {&secret, 1},
                  .verified = true,
                  .on_secret = [](const Secret&, const Result<>&) { return Result<>(); },
                  .on_event =
                      [this](const Secret&, SecretEvent event) {
                        edits.push_back(event);
                        return Result<>();
                      },
                  .cookies = shared != nullptr ? shared : &cookies}) {}

  Result<std::string> get(const std::string& fields = "", const std::string& target = "/") {
    return exchange.from_guest("GET " + target + " HTTP/1.1\r\nHost: api.test\r\n" + fields + "\r\n");
  }

  Result<std::string> reply(const std::string& fields, const std::string& body = "x", int status = 200) {
    return exchange.from_server(
        fmt::format("HTTP/1.1 {} OK\r\n{}Content-Length: {}\r\n\r\n{}", status, fields, body.size(), body));
  }

  void upgrade() {
    must(get("Upgrade: websocket\r\n"));
    must(exchange.from_server("HTTP/1.1 101 Go\r\n\r\n"));
  }

  Secret secret;
  CookieJar cookies;
  Edits edits;
  HttpExchange exchange;
};

std::string frame(int first, const std::string& payload) {
  std::string header{static_cast<char>(first), static_cast<char>(std::min<std::size_t>(payload.size(), 126))};
  if (payload.size() >= 126)
    header += {static_cast<char>(payload.size() >> 8), static_cast<char>(payload.size())};
  return header + payload;
}

// Each whole message behind its opcode, in the order in which they end.
std::vector<std::string> messages_in(std::string_view frames) {
  std::vector<std::string> messages;
  std::string data;
  while (!frames.empty()) {
    const auto byte = [&](int at) -> std::size_t { return static_cast<unsigned char>(frames[at]); };
    const std::size_t start = byte(1) == 126 ? 4 : 2, size = start == 4 ? byte(2) << 8 | byte(3) : byte(1);
    const std::size_t opcode = byte(0) & 15;
    std::string control;
    std::string& message = opcode >= 8 ? control : data;
    REQUIRE(message.empty() == (opcode != 0));
    message += (opcode != 0 ? fmt::format("{}:", opcode) : "") + std::string(frames.substr(start, size));
    if (byte(0) >= 128) messages.push_back(std::exchange(message, {}));
    frames.remove_prefix(start + size);
  }
  return messages;
}

TEST_CASE("a secret's host is asked for a reply that is whole and not compressed") {
  const std::string sent = must(Talk().get(
      "Accept-Encoding: gzip, br\r\nTE: gzip\r\nRange: bytes=0-3\r\nIf-Range: x\r\nUpgrade: SPDY/3.1\r\n"
      "Sec-WebSocket-Extensions: permessage-deflate\r\n"));
  CHECK(sent == "GET / HTTP/1.1\r\nHost: api.test\r\nAccept-Encoding: identity\r\n\r\n");
}

TEST_CASE("a reply that is compressed or partial all the same does not reach the guest") {
  const auto answer = [](const std::string& fields, const std::string& body = "x", int status = 200) {
    Talk talk;
    must(talk.get());
    return talk.reply(fields, body, status);
  };
  CHECK(fails_with(answer("Content-Encoding: gzip\r\n"), "compressed"));
  CHECK(fails_with(answer("Content-Encoding: identity\r\nContent-Encoding: br\r\n"), "compressed"));
  CHECK(fails_with(answer("", "s3cr", 206), "part of a reply"));
  CHECK(fails_with(Talk().exchange.from_server("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"),
                   "compressed"));
  CHECK(answer("Content-Encoding: Identity\r\n"));
  CHECK(answer("Content-Encoding: gzip\r\n", "", 304));
}

TEST_CASE("each reply in which a value is overwritten is reported once") {
  Talk talk;
  for (const char* body : {"s3cr3t/value and s3cr3t%2Fvalue", "nothing", "s3cr3t/value"}) {
    must(talk.get());
    CHECK(must(talk.reply("", body)).find("s3cr") == std::string::npos);
  }
  CHECK(talk.edits == Edits(2, SecretEvent::scrubbed));
}

TEST_CASE("a reply that holds a value which could be ordinary text fails, and is not changed") {
  for (const std::string value : {"password", "internationalization", "abc12", "pw"}) {
    Talk talk(value);
    must(talk.get());
    CHECK(fails_with(talk.reply("", "type your " + value + " here"), "the value of TOKEN"));
  }
}

TEST_CASE("a stream of JSON is not held back") {
  const Secret secret{.value = "s3cr3t/value"};
  const std::array secrets{&secret};
  CHECK(Scrubber(secrets).pass(R"({"step":1})") == R"({"step":1})");
  CHECK(Scrubber(secrets).pass(R"({"key":"s3cr)") == R"({"key":")");
  const Secret odd{.value = "s3cr3t} value"};
  CHECK(Scrubber(std::array{&odd}).pass("s3cr3t}").empty());
}

TEST_CASE("a value is overwritten wherever a WebSocket's message is cut into frames and reads") {
  std::mt19937 dice(4);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 500; ++round) {
    const std::string lead(dice() % 300, 'a');
    const std::string text = lead + "s3cr3t/value.";
    const std::size_t cut = text.size() - dice() % 14;
    const std::string frames = frame(0x01, text.substr(0, cut)) + frame(0x89, "ping") + frame(0x00, "") +
                               frame(0x80, text.substr(cut)) + frame(0x82, "") + frame(0x88, "s3cr3t/value");
    Talk talk;
    talk.upgrade();
    std::string got;
    for (std::size_t at = 0, size = 0; at < frames.size(); at += size) {
      size = 1 + dice() % (round % 2 == 0 ? 5 : 400);
      got += must(talk.exchange.from_server(frames.substr(at, size)));
    }
    const std::string stars(12, '*');
    REQUIRE(messages_in(got) ==
            std::vector<std::string>{"9:ping", fmt::format("1:{}{}.", lead, stars), "2:", "8:" + stars});
    REQUIRE(talk.edits == Edits{SecretEvent::scrubbed});
  }
}

TEST_CASE("a WebSocket's frame that could hide a value ends the connection") {
  for (const char* header : {"\xc1\x01", "\x81\x81"}) {
    Talk talk;
    talk.upgrade();
    CHECK(fails_with(talk.exchange.from_server(header), "compressed or masked"));
  }
}

TEST_CASE("a credential of the task's own is denied, with the flag that would allow it") {
  const std::string key = stranger;
  for (const std::string& field : std::vector<std::string>{
           "Authorization: Bearer " + key, "authorization: token short", "X-Api-Key: " + key,
           "PRIVATE-TOKEN: a", "x_goog_api_key: a", "Ocp-Apim-Subscription-Key: a", "X-Anything: Bearer a",
           "Authorization: Bearer PLACEHOLDER\r\nX-Api-Key: " + key,
           "Authorization: Bearer " + key + ",PLACEHOLDER", "Authorization: Basic " + to_base64("eve:word"),
           "Authorization: Basic " + to_base64(key + ":PLACEHOLDER"),
           "Sec-WebSocket-Protocol: realtime, insecure-api-key." + key}) {
    CAPTURE(field);
    const auto sent = Talk().get(field + "\r\n");
    REQUIRE((!sent && is_denial(sent.error())));
    CHECK(sent.error().hint == "--allow-credentials api.test");
  }
  for (const char* query :
       {"key=a", "a=1&access_token=a", "a=1;apiKey=a", "%6bey=a", "X-Amz-Signature=a", "key%zz=a"}) {
    CAPTURE(query);
    CHECK(fails_with(Talk().get("", fmt::format("/?{}", query)), "parameter"));
  }
  CHECK(fails_with(
      Talk().exchange.from_guest("POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n"
                                 "0\r\nX-Api-Key: a\r\n\r\n"),
      "x-api-key field"));
}

TEST_CASE("what common clients send with a placeholder passes") {
  for (const std::string& field : std::vector<std::string>{
           "Authorization: Bearer PLACEHOLDER", "Authorization: Token token=PLACEHOLDER",
           "x-api-key: PLACEHOLDER", "Authorization: Basic " + to_base64("x-access-token:PLACEHOLDER"),
           "Authorization: Basic " + to_base64("first.last@example.com:PLACEHOLDER"),
           "Authorization: Basic " + to_base64("PLACEHOLDER:"), "npm-auth-type: web",
           "npm-session: 0123456789abcdef", "Idempotency-Key: 5f0c2a9e",
           "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==", "Sec-WebSocket-Protocol: graphql-transport-ws",
           "Git-Protocol: version=2", "X-Api-Key:"}) {
    CAPTURE(field);
    CHECK(
        Talk().get(field + "\r\n", "/?service=git-upload-pack&pageToken=abc&projectKey=A&key=&max_tokens=5"));
  }
}

TEST_CASE("only cookies that the host has set, on any connection, are sent to it") {
  CookieJar jar;
  Talk first("s3cr3t/value", &jar);
  must(first.get());
  must(first.reply("Set-Cookie: route=a1; Path=/; Secure\r\n"));
  Talk second("s3cr3t/value", &jar);
  CHECK(must(second.get("Cookie: route=a1; login=PLACEHOLDER\r\n")).find("route=a1; login=s3cr3t/value\r") !=
        std::string::npos);
  CHECK(second.edits.empty());
  CHECK(must(second.get("Cookie: session=eve; route=a1\r\n")).find("Cookie: route=a1\r") !=
        std::string::npos);
  CHECK(must(second.get("Cookie: route=eve\r\n")).find("Cookie") == std::string::npos);
  CHECK(second.edits == Edits(2, SecretEvent::cookie_removed));
}

}  // namespace
}  // namespace mayfly::proxy
