#include "base/http_client.h"

#include <http_parser.h>

#include <array>

#include "base/unix_socket.h"

namespace mayfly {

Result<HttpReply> http_exchange(int socket, const HttpCall& call, std::size_t max_body, Deadline deadline) {
  TRY(send_all(socket,
               fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                           "Content-Length: {}\r\n\r\n{}",
                           call.method, call.target, call.body.size(), call.body),
               call.fds, deadline));
  HttpReply reply;
  http_parser parser{};
  http_parser_init(&parser, HTTP_RESPONSE);
  parser.data = &reply;
  http_parser_settings settings{};
  settings.on_body = [](http_parser* self, const char* bytes, std::size_t size) {
    static_cast<HttpReply*>(self->data)->body.append(bytes, size);
    return 0;
  };
  settings.on_message_complete = [](http_parser* self) {
    static_cast<HttpReply*>(self->data)->status = self->status_code;
    return 0;
  };
  std::array<char, 4096> chunk;
  while (reply.status == 0) {
    const std::size_t count = TRY(read_some(socket, chunk, deadline));
    http_parser_execute(&parser, &settings, chunk.data(), count);
    if (count == 0 && reply.status == 0)
      return Failure(Error{.message = "the server hung up", .errnum = EPIPE});
    if (parser.http_errno != HPE_OK)
      return fail("bad HTTP: {}", http_errno_description(HTTP_PARSER_ERRNO(&parser)));
    if (reply.body.size() > max_body) return fail("the reply is over {} bytes", max_body);
  }
  return reply;
}

}  // namespace mayfly
