// Requests to a pool, on its socket or through a gateway, each on a connection of its own.
#pragma once

#include <functional>
#include <optional>

#include "base/json.h"
#include "base/percent.h"
#include "cli/remote/dialing.h"
#include "program/arguments.h"
#include "sandbox/execution.h"

namespace mayfly::cli {

inline constexpr WaitLimit endless{no_deadline, -1};

class Exchange {
 public:
  using Take = std::function<Result<>(std::string_view)>;

  explicit Exchange(Line line) : carrier_(std::move(line.carrier)), socket_(std::move(line.socket)) {}

  // The next piece of a body that was left open. An empty one ends it.
  Result<> send(std::string_view piece) const;

  // Passes on the answer's body as it comes. A refusal comes back as the error that the pool sent.
  Result<> receive(const Take& take, const WaitLimit& limit = endless);

  // The same for a body whose first lines, behind `# `, are for the user. An empty line may end them.
  using TakeNote = std::function<void(const std::string&)>;
  Result<> receive_after_notes(const TakeNote& take_note, const Take& take, const WaitLimit& limit = endless);

  // The same for one JSON value, which is null if there is no body.
  Result<Json> receive_json(const WaitLimit& limit = endless);

  // The whole body of a refusal.
  const std::string& refusal() const { return refusal_; }

 private:
  Process carrier_;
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

  // Whether it is a gateway's URL. Such a pool sees none of this machine's files.
  bool is_remote() const { return path_.find("://") != std::string::npos; }

  const std::string& address() const { return path_; }

  // Sends a request. If `body` is nullopt, the caller sends it in pieces with Exchange::send().
  Result<Exchange> open(std::string_view method, const std::string& target,
                        std::optional<std::string_view> body = "") const;

  Result<Json> call(std::string_view method, const std::string& target, std::string_view body = "",
                    const WaitLimit& limit = endless) const;

  // Puts the bytes that `read` passes on.
  Result<Json> upload(const std::string& target,
                      const std::function<Result<>(const Exchange::Take&)>& read) const;

  // A connection to a port in the guest, through a gateway.
  Result<Line> tunnel(std::string_view sandbox, std::uint16_t port) const;

 private:
  // Both add the fields that a request on this connection needs.
  Result<Line> connect_here(std::string& fields) const;
  Result<Line> connect_to_gateway(std::string& fields) const;

  std::string path_;
};

std::string sandbox_target(std::string_view id, std::string_view rest = "");
std::string changes_target(std::string_view id);
std::string file_target(std::string_view id, std::string_view path, std::optional<unsigned> mode = {});

Result<> copy_log(const PoolClient& pool, std::string_view id, int file);

// A line of a streamed answer. JSON may take six bytes for each of a Python result's.
inline constexpr std::size_t max_event_size = std::size_t{128} << 20;

// The bytes of a `stdout` or `stderr` event.
std::string output_in(const Json& event);

// The lines in an answer that are meant for the user.
Words notes_in(const Json& answer);

// The `error` and `hint` of an answer, if it has them.
std::optional<Error> error_in(const Json& answer);

}  // namespace mayfly::cli
