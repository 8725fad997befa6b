// Requests to a pool, on its socket or through a gateway, each on a connection of its own.
#pragma once

#include <functional>
#include <optional>

#include "cli/remote/dialing.h"
#include "lib/api/client.h"
#include "lib/base/json.h"
#include "lib/http/url.h"
#include "lib/program/arguments.h"
#include "sandbox/execution.h"

namespace mayfly::cli {

inline constexpr WaitLimit endless{no_deadline, -1};

class PoolClient final : public api::Client {
 public:
  PoolClient();
  explicit PoolClient(std::string path) : path_(std::move(path)) {}

  void declare(Arguments& arguments);

  // For commands that also work without a pool.
  Result<bool> is_chosen(bool emulate) const;

  // For commands that start a sandbox. Unless a pool is named, this client then uses the user's own, which is
  // started if need be.
  Result<> start_own_if_unnamed(bool emulate);

  // Whether it is a gateway's URL. Such a pool sees none of this machine's files.
  bool is_remote() const { return path_.find("://") != std::string::npos; }

  const std::string& address() const { return path_; }

 private:
  Result<api::Request> send(const api::Target& target, std::optional<std::string_view> body) const override;

  // Both add the fields that a request on this connection needs.
  Result<std::unique_ptr<ByteStream>> connect_here(std::vector<HttpField>& fields) const;
  Result<std::unique_ptr<ByteStream>> connect_to_gateway(std::vector<HttpField>& fields) const;

  std::string path_;
};

Result<> copy_log(const PoolClient& pool, std::string_view id, int file);

// A line of a streamed answer. JSON may take six bytes for each of a Python result's.
inline constexpr std::size_t max_event_size = std::size_t{128} << 20;

// The lines in an answer that are meant for the user.
Words notes_in(const Json& answer);

}  // namespace mayfly::cli
