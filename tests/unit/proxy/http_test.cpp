#include <random>

#include "lib/base/base64.h"
#include "proxy/decision.h"
#include "proxy/http_exchange.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization): a throw would only fail the tests
const std::string value = "s3cr3t/value";
const std::string stars(value.size(), '*');
const std::string plain = "Accept-Encoding: identity\r\n";
const std::string get = "GET / HTTP/1.1\r\nHost: api.test\r\n";
const std::string upgrade = get + "Upgrade: websocket\r\n\r\n";
// NOLINTEND(bugprone-throwing-static-initialization)

HttpExchange make_exchange() {
  static const Secret secret{"TOKEN", {must(Rule::parse("api.test"))}, value, "PLACEHOLDER"};
  return HttpExchange({.destination = {"api.test", 443},
                       .secrets = {&secret, 1},
                       .verified = true,
                       .on_secret = [](const Secret&, const Result<>& decision) { return decision; },
                       .on_event = [](const Secret&, SecretEvent) { return Result<>(); }});
}

// Heads, bodies and trailers, whatever the chunks' sizes were.
std::string messages_in(std::string_view bytes, HttpReader::Kind kind) {
  HttpReader reader(kind);
  reader.feed(bytes);
  for (std::string text;;) {
    switch (must(reader.next())) {
      case HttpReader::Event::need_more: return text;
      case HttpReader::Event::head: text += reader.head().text(); break;
      case HttpReader::Event::body: text += reader.body(); break;
      case HttpReader::Event::end: text += "|" + format_fields(reader.head().trailers); break;
    }
  }
}

template <typename Pass>
std::string in_pieces(std::string_view bytes, std::mt19937& dice, Pass pass) {
  std::string out;
  for (const std::size_t most = 1 + dice() % 40; !bytes.empty();) {
    const auto piece = bytes.substr(0, 1 + dice() % most);
    out += must(pass(piece));
    bytes.remove_prefix(piece.size());
  }
  return out;
}

}  // namespace

TEST_CASE("messages come out the same however their bytes are split") {
  const auto requests = [](const std::string& key) {
    const std::string post = "POST /PLACEHOLDER HTTP/1.1\r\nhOsT: API.test:443\r\nX-Key: " + key + "\r\n";
    return post + "Content-Length: 11\r\n" + plain + "\r\nPLACEHOLDER\r\n" + post +
           "Transfer-Encoding: chunked\r\n" + plain +
           "\r\n5;x=y\r\nPLACE\r\n6\r\nHOLDER\r\n0\r\nSum: 1\r\n\r\n" + post +
           "Transfer-Encoding: chunked\r\n" + plain + "\r\n0\r\n\r\n";
  };
  const auto replies = [](const std::string& key) {
    return "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nEcho: " + key +
           "\r\nContent-Length: 14\r\n\r\n<" + key +
           ">HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n" + key.substr(0, 4) + "\r\n8\r\n" +
           key.substr(4) + "\r\n0\r\nEcho: " + key + "\r\n\r\nHTTP/1.0 200 OK\r\n\r\nto the end " + key + ".";
  };
  std::mt19937 dice(2);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 500; ++round) {
    HttpExchange exchange = make_exchange();
    const auto sent =
        in_pieces(requests("PLACEHOLDER"), dice, [&](auto piece) { return exchange.from_guest(piece); });
    auto got = in_pieces(replies(value), dice, [&](auto piece) { return exchange.from_server(piece); });
    got += exchange.server_ended();
    REQUIRE(messages_in(sent, HttpReader::Kind::requests) ==
            messages_in(requests(value), HttpReader::Kind::requests));
    REQUIRE(messages_in(got, HttpReader::Kind::responses) ==
            messages_in(replies(stars), HttpReader::Kind::responses));
  }
}

TEST_CASE("a request that could be read two ways, or is for another host, is denied") {
  std::string many_uses;
  for (int use = 0; use < 17; ++use) many_uses += "X: PLACEHOLDER\r\n";
  const std::string chunked = get + "Transfer-Encoding: chunked\r\n\r\n";
  for (const std::string& request : std::vector<std::string>{
           get + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
           get + "Content-Length: 1, 1\r\n\r\n",
           get + "Content-Length: +1\r\n\r\n",
           get + "Content-Length: 99999999999999999999\r\n\r\n",
           get + "Transfer-Encoding: identity\r\nContent-Length: 1\r\n\r\n",
           get + "Transfer-Encoding: chunked, gzip\r\n\r\n",
           get + "Transfer-Encoding : chunked\r\n\r\n",
           get + "X: a\rHost: other.test\r\n\r\n",
           get + "Host: api.test\r\n\r\n",
           get + many_uses + "\r\n",
           get + "X: " + std::string(70000, 'a'),
           chunked + "1" + std::string(70000, ' '),
           chunked + "fffffffffffffffff\r\n",
           chunked + "0\r\nHost: other.test\r\n\r\n",
           upgrade + get,
           "GET / HTTP/1.0\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n",
           "GET / HTTP/1.0\r\n\r\n",
           "GET / HTTP/1.1\r\nHost: api.test:444\r\n\r\n",
           "GET / HTTP/1.1\r\nHost: api.test.other.test\r\n\r\n",
           "GET https://api.test@other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
           "GET @other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
           "CONNECT api.test:443 HTTP/1.1\r\nHost: api.test\r\n\r\n",
           "trace / HTTP/1.1\r\nHost: api.test\r\n\r\n",
           "PRI * HTTP/2.0\r\n\r\n",
       }) {
    CAPTURE(request.substr(0, 100));
    const auto out = make_exchange().from_guest(request);
    CHECK((!out && is_denial(out.error())));
  }
}

TEST_CASE("only the server's consent ends the checks") {
  HttpExchange declined = make_exchange();
  must(declined.from_guest(upgrade));
  must(declined.from_server("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"));
  must(declined.from_guest(get + "\r\n"));
  CHECK(!declined.from_guest("GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"));

  HttpExchange agreed = make_exchange();
  must(agreed.from_guest(upgrade));
  CHECK(must(agreed.from_server("HTTP/1.1 101 Go\r\n\r\n\x81\x0c" + value)).ends_with(stars));
  CHECK(must(agreed.from_guest(get + "X: PLACEHOLDER\r\n\r\n")).ends_with("PLACEHOLDER\r\n\r\n"));

  HttpExchange http2 = make_exchange();
  CHECK(must(http2.from_guest(get + "Upgrade: h2c\r\n\r\n")) == get + plain + "\r\n");
  CHECK(!http2.from_server("HTTP/1.1 101 Go\r\n\r\n"));
}

TEST_CASE("the scrubber delays no line, and what it holds back says nothing of the value") {
  const Secret secret{.value = value};
  const std::array secrets{&secret};
  CHECK(Scrubber(secrets).pass("data: s3cr\n\n") == "data: s3cr\n\n");
  const std::string padding(50, '.');
  CHECK(Scrubber(secrets).pass(padding + "s3cr").size() == Scrubber(secrets).pass(padding + "nope").size());
  for (const char* user : {"a:", "ab:", "abc:"}) {
    std::string encoded = to_base64(user + value);
    Scrubber(secrets).scrub(encoded);
    CHECK(encoded.find(stars) != std::string::npos);
  }
}

TEST_CASE("a placeholder is found once in a body, wherever the body is cut") {
  const Secret secret{.placeholder = "PLACEHOLDER"};
  std::mt19937 dice(3);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 200; ++round) {
    PlaceholderWatch watch(secret);
    const auto mark = [&](auto piece) { return Result<std::string>(watch.finds_in(piece) ? "!" : ""); };
    REQUIRE(in_pieces("PLACE and then a PLACEHOLDE, and at last a PLACEHOLDER.", dice, mark) == "!");
  }
}

}  // namespace mayfly::proxy
