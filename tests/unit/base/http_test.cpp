#include <thread>

#include "lib/base/error_kind.h"
#include "lib/base/unix_socket.h"
#include "lib/http/client_connection.h"
#include "lib/http/connection.h"
#include "lib/http/server.h"
#include "lib/http/url.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using namespace std::literals;

// An HttpServer on a loop that the test turns, and a connection to it.
struct Served {
  Served() {
    const auto handle = [this](HttpRequest& request) {
      requests.push_back(std::move(request));
      return HttpResponse{};
    };
    const auto refuse = [this](const Error& error) {
      refusals.push_back(error.kind);
      return HttpResponse{400};
    };
    server = must(HttpServer::create(*loop, must(listen_unix(folder / "api")), {handle, refuse, 100}));
    client = must(connect_unix(folder / "api"));
  }

  void deliver(std::string_view bytes, const std::vector<int>& fds = {}) {
    must(send_all(client.get(), bytes, fds));
    for (int turn = 0; turn < 5; ++turn) must(loop->run_once(Clock::now()));
  }

  TempFolder folder;
  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  std::unique_ptr<HttpServer> server;
  Fd client;
  std::vector<HttpRequest> requests;
  std::vector<ErrorKind> refusals;
};

ClientConnection answered_with(std::string_view bytes) {
  auto ends = must(make_socket_pair());
  must(send_all(ends.second.get(), bytes));
  return ClientConnection(std::make_unique<ByteStream>(std::move(ends.first)));
}

TEST_CASE("a request in pieces gets a streamed answer") {
  auto ends = must(make_socket_pair());
  ClientConnection client(std::make_unique<ByteStream>(std::move(ends.first)));
  ServerConnection server(std::make_unique<ByteStream>(std::move(ends.second)), 1min);
  must(client.send_request({"PUT", "/a?b=c", std::nullopt}));
  for (const auto piece : {"one"sv, "two"sv, ""sv}) CHECK(must(client.send(piece)));
  REQUIRE(must(server.read_head(1min, 1min)));
  CHECK(fmt::format("{} {} {} {}", server.head().method, server.path(), server.query(),
                    must(server.read_body(6))) == "PUT /a b=c onetwo");

  must(server.start_stream(200, {}));
  for (const auto piece : {"x"sv, "y"sv}) must(server.send(piece));
  must(server.end_stream());
  CHECK(server.is_reusable());
  for (const auto piece : {"x"sv, "y"sv, ""sv}) CHECK(must(client.read_chunk({})) == piece);
  CHECK(client.head().status == 200);
}

TEST_CASE("descriptors go to the request that they were sent with") {
  Served served;
  must(send_all(served.client.get(), "GET /first HTTP/1.1\r\n\r\n"));
  served.deliver("GET /second HTTP/1.1\r\n\r\n", {served.client.get()});
  served.deliver("GET /third HTT", {served.client.get(), served.client.get()});
  served.deliver("P/1.1\r\n\r\nGET /fourth HTTP/1.1\r\n\r\n");
  std::string seen;
  for (const HttpRequest& request : served.requests)
    seen += fmt::format("{}:{} ", request.path, request.fds.size());
  CHECK(seen == "/first:0 /second:1 /third:2 /fourth:0 ");
}

TEST_CASE("a request that is too large or has no clear end is refused as such") {
  const auto refusals_of = [](const std::string& bytes) {
    Served served;
    served.deliver(bytes);
    return served.refusals;
  };
  const std::string put = "PUT / HTTP/1.1\r\n";
  const std::string chunked = put + "Transfer-Encoding: chunked\r\n";
  for (const auto& bytes : {put + "Transfer-Encoding: gzip\r\n\r\n", chunked + "Content-Length: 1\r\n\r\n",
                            chunked + "\r\nzz\r\n", "hello\r\n\r\n"s}) {
    CHECK_MESSAGE(refusals_of(bytes) == std::vector{ErrorKind::invalid}, bytes);
  }
  for (const auto& bytes :
       {put + "Content-Length: 101\r\n\r\n", chunked + "\r\n65\r\n" + std::string(101, 'x'),
        put + "X: " + std::string(16384, 'x'), chunked + "\r\n1;" + std::string(20000, 'x')}) {
    CHECK_MESSAGE(refusals_of(bytes) == std::vector{ErrorKind::too_large}, bytes.substr(0, 80));
  }
}

TEST_CASE("a server that never stops sending does not outlast the limit") {
  auto ends = must(make_socket_pair());
  const std::jthread flood([&] {
    while (send_all(ends.second.get(), std::string(1 << 20, '\n'))) continue;
  });
  ClientConnection client(std::make_unique<ByteStream>(std::move(ends.first)));
  const Fd cancel = must(make_event());
  CHECK(client.read_head({after(10ms)}).error().errnum == ETIMEDOUT);
  signal_event(cancel.get());
  CHECK(client.read_head({no_deadline, cancel.get()}).error().errnum == ECANCELED);
}

TEST_CASE("an answer that has arrived is read though the deadline is past") {
  CHECK(must(answered_with("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na").read_head({Clock::now()}).map([] {
    return true;
  })));
}

TEST_CASE("an answer that could be cut short unseen is no success") {
  CHECK(fails_with(answered_with("HTTP/1.1 200 OK\r\n\r\nhalf").read_head({}), "no length"));
  auto cut = answered_with("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhalf");
  CHECK(must(cut.read_chunk({})) == "half");
  CHECK(cut.read_chunk({}).error().errnum == EPIPE);
}

TEST_CASE("a value cannot start a field of its own") {
  CHECK(response_head(404, {{"A", "b\r\nC: d"}}) == "HTTP/1.1 404 Not Found\r\nA: bC: d\r\n\r\n");
  CHECK(request_head("ODD", "/a", {{"A", "b\n"}}) == "ODD /a HTTP/1.1\r\nA: b\r\n\r\n");
}

TEST_CASE("paths and queries are decoded after they are split") {
  const auto values = match_path("/a/{id}/b/{item}", "/a/x%2Fy/b/z");
  CHECK((values && values->id == "x/y" && values->item == "z"));
  CHECK(!match_path("/a/{id}", "/a/x/y"));
  const auto query = must(split_query("a=1%262&&b&a=%3D"));
  REQUIRE(query.size() == 3);
  CHECK(fmt::format("{} {} {}", query[0].value, query[1].name, query[2].value) == "1&2 b =");
  CHECK(split_query("a=%00").error().field == "a");
}

}  // namespace
}  // namespace mayfly
