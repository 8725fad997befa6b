#include <array>
#include <thread>

#include "base/error_kind.h"
#include "base/http_client.h"
#include "base/http_connection.h"
#include "base/unix_socket.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using namespace std::literals;

struct Link {
  explicit Link(std::pair<Fd, Fd> ends = must(make_socket_pair()))
      : client(std::move(ends.first)), server(std::move(ends.second), 100) {}

  Result<> read() {
    std::array<char, 32768> scratch{};
    TRY(server.receive(scratch));
    return server.parse();
  }

  Result<> deliver(std::string_view bytes, const std::vector<int>& fds = {}) {
    must(send_all(client.get(), bytes, fds));
    return read();
  }

  Fd client;
  HttpConnection server;
};

TEST_CASE("a request in pieces gets a streamed answer") {
  Link link;
  must(send_http_request(link.client.get(), {"PUT", "/a?b=c", std::nullopt}));
  for (const auto piece : {"one"sv, "two"sv, ""sv}) {
    CHECK(!link.server.is_complete());
    must(send_http_piece(link.client.get(), piece));
    must(link.read());
  }
  const HttpRequest& request = link.server.request();
  CHECK(fmt::format("{} {} {} {}", request.method, request.path, request.query, request.body) ==
        "PUT /a b=c onetwo");
  CHECK(link.server.keeps_alive());

  link.server.queue_stream_head("text/plain");
  for (const auto piece : {"x"sv, "y"sv, ""sv}) link.server.queue_piece(piece);
  must(link.server.flush({}));
  std::string body;
  const auto keep = [&](int, std::string_view bytes) {
    body += bytes;
    return Result<>();
  };
  CHECK(must(receive_http_response(link.client.get(), keep, {})) == 200);
  CHECK(body == "xy");
}

TEST_CASE("descriptors go to the request that they were sent with") {
  Link link;
  must(send_all(link.client.get(), "GET /first HTTP/1.1\r\n\r\n"));
  must(link.deliver("GET /second HTTP/1.1\r\n\r\n", {link.client.get()}));
  CHECK(link.server.request().fds.empty());
  link.server.start_next_request();
  must(link.read());
  CHECK(link.server.request().path == "/second");
  CHECK(link.server.request().fds.size() == 1);
}

TEST_CASE("a request that is too large or has no clear end is refused as such") {
  const std::string put = "PUT / HTTP/1.1\r\n";
  const std::string chunked = put + "Transfer-Encoding: chunked\r\n";
  for (const auto& bytes : {put + "Transfer-Encoding: gzip\r\n\r\n", chunked + "Content-Length: 1\r\n\r\n",
                            chunked + "\r\nzz\r\n", "hello\r\n\r\n"s}) {
    CHECK_MESSAGE(Link().deliver(bytes).error().kind == ErrorKind::invalid, bytes);
  }
  for (const auto& bytes :
       {put + "Content-Length: 101\r\n\r\n", chunked + "\r\n65\r\n" + std::string(101, 'x'),
        put + "X: " + std::string(16384, 'x'), chunked + "\r\n1;" + std::string(20000, 'x')}) {
    CHECK_MESSAGE(Link().deliver(bytes).error().kind == ErrorKind::too_large, bytes.substr(0, 80));
  }
}

TEST_CASE("a server that never stops sending does not outlast the limit") {
  auto ends = must(make_socket_pair());
  const std::jthread flood([&] {
    while (send_all(ends.second.get(), std::string(1 << 20, '\n'))) continue;
  });
  const Fd client = std::move(ends.first);
  const Fd cancel = must(make_event());
  CHECK(receive_http_response(client.get(), {}, {after(10ms)}).error().errnum == ETIMEDOUT);
  signal_event(cancel.get());
  CHECK(receive_http_response(client.get(), {}, {no_deadline, cancel.get()}).error().errnum == ECANCELED);
}

}  // namespace
}  // namespace mayfly
