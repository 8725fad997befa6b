// Requests to a pool, on its socket or through a gateway, each on a connection of its own.
#pragma once

#include <functional>
#include <optional>

#include "cli/remote/dialing.h"
#include "cli/remote/own_pool.h"
#include "lib/api/client.h"
#include "lib/base/json.h"
#include "lib/http/url.h"
#include "lib/program/arguments.h"
#include "sandbox/execution.h"

namespace mayfly::cli {

inline constexpr WaitLimit endless{no_deadline, -1};

// With no pool named, a request about a sandbox goes to that one of the user's own pools which has it, and a
// list of sandboxes is of them all.
class PoolClient final : public api::Client {
 public:
  PoolClient();
  explicit PoolClient(std::string path) : path_(std::move(path)) {}
  explicit PoolClient(OwnPool pool) : path_(pool.address), own_(std::move(pool)) {}

  void declare(Arguments& arguments);

  // For commands that also work without a pool.
  Result<bool> is_chosen(bool emulate) const;

  // For commands that start a sandbox. Unless a pool is named, this client then uses the user's own, which is
  // started if need be.
  Result<> start_own_if_unnamed(bool emulate);

  // The pool that is named, or else the user's own that has this sandbox. Call it before is_remote().
  Result<PoolClient> for_sandbox(const std::string& sandbox) const;

  // Whether it is a gateway's URL. Such a pool sees none of this machine's files.
  bool is_remote() const { return path_.find("://") != std::string::npos; }

  const std::string& address() const { return path_; }

  // Tells one server's tenant from all others, for as long as the server keeps its state.
  std::string identity() const;

 private:
  Result<api::Request> send(const api::Target& target, std::optional<std::string_view> body) const override;
  Result<Json> ask(const api::Target& target, std::string_view body, const WaitLimit& limit) const override;

  // Both add the fields that a request on this connection needs.
  Result<std::unique_ptr<ByteStream>> connect_here(std::vector<HttpField>& fields) const;
  Result<std::unique_ptr<ByteStream>> connect_to_gateway(std::vector<HttpField>& fields) const;

  std::string path_;
  std::optional<OwnPool> own_;
};

Result<> copy_log(const PoolClient& pool, std::string_view id, int file);

// A line of a streamed answer. JSON may take six bytes for each of a Python result's.
inline constexpr std::size_t max_event_size = std::size_t{128} << 20;

// The lines in an answer that are meant for the user.
Words notes_in(const Json& answer);
void tell_notes(const Json& answer);

}  // namespace mayfly::cli
