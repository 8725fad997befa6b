// Calls to the pool's API. The CLI and the gateway differ only in how they reach a pool.
#pragma once

#include <functional>

#include "lib/api/refusal.h"
#include "lib/api/routes.h"
#include "lib/http/client_connection.h"

namespace mayfly::api {

// One request, on a connection of its own, and its answer. Destroying it hangs up, which kills a command that
// it runs. Every function that reads gives a refusal as the error that the pool sent, with its kind and
// field.
class Request {
 public:
  struct Options {
    int watched = -1;                 // as for ClientConnection
    std::size_t max_size = SIZE_MAX;  // of what is held at once: a line, or a whole body
    // Takes the field's name off the front of a refusal, so that it reads as it would without a pool.
    bool is_for_a_user = false;
  };
  Request(std::unique_ptr<ByteStream> stream, const Options& options)
      : http_(std::move(stream), options.watched), options_(options) {}

  // If `body` is nullopt, it follows in chunks.
  Result<> start(const Target& target, std::optional<std::string_view> body,
                 std::vector<HttpField> fields = HttpCall().fields);
  // The next chunk of such a body. An empty one ends it.
  Result<> send(std::string_view chunk);

  Result<> read_head(const WaitLimit& limit = {});
  const HttpHead& head() const { return http_.head(); }
  const std::string& refusal() const { return refusal_; }  // its body

  // The next chunk of the body; empty at its end.
  Result<std::string> read_chunk(const WaitLimit& limit = {});
  // The next line of a streamed answer; null at its end.
  Result<Json> read_line(const WaitLimit& limit = {});

  // Passes on the rest of the body as it comes.
  Result<> receive(const TakeBytes& take, const WaitLimit& limit = {});
  // The same for a body whose first lines start with `# ` and are notes for the user. An empty line may end
  // them.
  using TakeNote = std::function<void(const std::string&)>;
  Result<> receive_after_notes(const TakeNote& take_note, const TakeBytes& take, const WaitLimit& limit = {});
  Result<std::string> read_rest(const WaitLimit& limit = {});
  // Null if there is no body.
  Result<Json> read_json(const WaitLimit& limit = {});

  // Lets the request outlive the watched socket.
  void stop_watching() { http_.stop_watching(); }
  HttpConnection& connection() { return http_.connection(); }

 private:
  Result<std::string_view> next_chunk(const WaitLimit& limit);
  Failure too_large() const;

  ClientConnection http_;
  Options options_;
  std::string refusal_;
  std::string lines_;
};

class Client {
 public:
  Client() = default;
  Client(const Client&) = default;
  Client& operator=(const Client&) = default;
  virtual ~Client() = default;

  // Sends a request. If `body` is nullopt, the caller sends it in chunks with Request::send().
  Result<Request> open(const Target& target, std::optional<std::string_view> body = "") const {
    return send(target, body);
  }
  Result<Json> call(const Target& target, std::string_view body = "", const WaitLimit& limit = {}) const;
  // Sends the bytes that `read` passes on.
  Result<Json> upload(const Target& target, const std::function<Result<>(const TakeBytes&)>& read) const;
  // A request whose connection leads to a port in the guest.
  Result<Request> tunnel(std::string_view sandbox, std::uint16_t port) const;

 protected:
  virtual Result<Request> send(const Target& target, std::optional<std::string_view> body) const = 0;
  virtual Result<Json> ask(const Target& target, std::string_view body, const WaitLimit& limit) const;
};

}  // namespace mayfly::api
