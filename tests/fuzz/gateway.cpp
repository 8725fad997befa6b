// The gateway between a hostile client and a hostile server, as a guest's port is. Whatever either sends, the
// other gets only whole, well-formed HTTP.
#include <sys/socket.h>

#include "gateway/forward.h"
#include "gateway/settings.h"
#include "lib/base/unix_socket.h"
#include "pool/config.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace gateway;
using Event = HttpReader::Event;

std::unique_ptr<ByteStream> stream_of(std::string_view bytes, Fd& peer) {
  Fd socket = socket_of(bytes, peer);
  EXPECT(set_nonblocking(socket.get()));
  return std::make_unique<ByteStream>(std::move(socket));
}

std::string sent_to(const Fd& peer) {
  std::string bytes(64 * 1024, '\0');
  bytes.resize(std::max<ssize_t>(::recv(peer.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0));
  return bytes;
}

// It is at most one message, after any interim answers, so nothing can be smuggled in behind it.
void check_message(const std::string& bytes, HttpReader::Kind kind, bool has_no_body = false) {
  HttpReader reader(kind);
  reader.feed(bytes);
  for (;;) {
    const auto event = reader.next();
    EXPECT(event.has_value());
    if (*event == Event::need_more) return;
    const HttpHead& head = reader.head();
    if (*event == Event::head) {
      EXPECT(head.values("content-length").size() + head.values("transfer-encoding").size() <= 1);
      if (head.status == 101 || !head.values("upgrade").empty()) return;
      if (has_no_body) reader.skip_body();
    }
    if (*event == Event::end && head.status != 100) return EXPECT(reader.unread().empty());
  }
}

void exchange(std::string_view requests, std::string_view answer) {
  Fd client_end;
  ServerConnection client(stream_of(requests, client_end), Duration(0));
  while (client.read_head(Duration(0), Duration(0)).value_or(false)) {
    EXPECT(client.path().size() + client.query().size() <= client.head().target.size());
    Fd server_end;
    HttpConnection server(stream_of(answer, server_end), HttpReader::Kind::responses);
    (void)forward(client, server, "/a", end_to_end_fields(client.head()));
    check_message(sent_to(server_end), HttpReader::Kind::requests);
    check_message(sent_to(client_end), HttpReader::Kind::responses, client.head().method == "HEAD");
    if (!client.is_reusable()) break;
  }
  client.close();
}

}  // namespace

void run(Input input) {
  const bool is_config = input.byte() % 4 == 3;
  const std::string_view first = input.part();
  if (!is_config) return exchange(first, input.rest());
  const auto config = pool::Config::parse(first, 0);
  if (!config) return;
  const auto settings = Settings::make({.gateway = config->service.gateway});
  EXPECT(!settings || (*settings)->tenant_with_key(input.rest()) == nullptr);
}

std::vector<std::string> seeds() {
  std::vector<std::string> all{
      byte(3) +
      part(R"({"gateway":{"idle_timeout":"2s","max_connections":9},"tenants":[{"name":"a","keys":["sha256:)" +
           std::string(64, 'a') + R"("],"max_requests":1,"max_sandboxes":1,)" +
           R"("ceilings":{"cpus":1,"memory":"1G","disk":"1G","timeout":9}}]})") +
      "key"};
  for (const char* request : {
           "GET /v1/a?b HTTP/1.1\r\nHost: h\r\nConnection: x\r\nX: y\r\n\r\nHEAD http://h/b HTTP/1.0\r\n\r\n",
           "PUT /v1/a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nab",
           "PUT /v1/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;e\r\na\r\n0\r\nT: t\r\n\r\n",
           "POST /v1/a HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\nraw",
       }) {
    for (const char* answer : {
             "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\nContent-Length: 2\r\n\r\nab",
             "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
             "HTTP/1.0 200 OK\r\n\r\nuntil the end",
             "HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\nab",
             "HTTP/1.1 101 Switching\r\nUpgrade: tcp\r\n\r\nraw",
         }) {
      all.push_back(byte(0) + part(request) + answer);
    }
  }
  return all;
}

}  // namespace mayfly::fuzz
