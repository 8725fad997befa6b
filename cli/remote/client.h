// Requests to a pool, each on a connection of its own.
#pragma once

#include <functional>
#include <optional>

#include "base/json.h"
#include "program/arguments.h"
#include "sandbox/execution.h"

namespace mayfly::cli {

inline constexpr WaitLimit endless{no_deadline, -1};

class Exchange {
 public:
  using Take = std::function<Result<>(std::string_view)>;

  explicit Exchange(Fd socket) : socket_(std::move(socket)) {}

  // The next piece of a body that was left open. An empty one ends it.
  Result<> send(std::string_view piece) const;

  // Passes on the answer's body as it comes. A refusal comes back as the error that the pool sent.
  Result<> receive(const Take& take, const WaitLimit& limit = endless);

  // The same for one JSON value, which is null if there is no body.
  Result<Json> receive_json(const WaitLimit& limit = endless);

  // The whole body of a refusal.
  const std::string& refusal() const { return refusal_; }

 private:
  Fd socket_;
  std::string refusal_;
};

class PoolClient {
 public:
  PoolClient();
  explicit PoolClient(std::string path) : path_(std::move(path)) {}

  void declare(Arguments& arguments);

  // For commands that also work without a pool.
  Result<bool> is_chosen(bool emulate) const;

  // Sends a request. If `body` is nullopt, the caller sends it in pieces with Exchange::send().
  Result<Exchange> open(std::string_view method, const std::string& target,
                        std::optional<std::string_view> body = "") const;

  Result<Json> call(std::string_view method, const std::string& target, std::string_view body = "",
                    const WaitLimit& limit = endless) const;

 private:
  std::string path_;
};

std::string percent_encode(std::string_view bytes);
std::string sandbox_target(std::string_view id, std::string_view rest = "");
std::string file_target(std::string_view id, std::string_view path, std::optional<unsigned> mode = {});

// A line of a streamed answer. JSON may take six bytes for each of a Python result's.
inline constexpr std::size_t max_event_size = std::size_t{128} << 20;

// The bytes of a `stdout` or `stderr` event.
std::string output_in(const Json& event);

// The lines in an answer that are meant for the user.
Words notes_in(const Json& answer);

// The `error` and `hint` of an answer, if it has them.
std::optional<Error> error_in(const Json& answer);

}  // namespace mayfly::cli
