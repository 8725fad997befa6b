// One sandbox, as the routes that E2B serves inside it see it.
#pragma once

#include "gateway/e2b/answers.h"
#include "gateway/upstream.h"

namespace mayfly::gateway::e2b {

inline constexpr const char* default_user = "user";
inline constexpr const char* default_home = "/home/user";

// The labels in which a built template keeps its last USER and WORKDIR.
inline constexpr const char* user_label = "e2b-user";
inline constexpr const char* workdir_label = "e2b-workdir";

// Adds the account that its first argument names, or else `user`, unless the image has it.
extern const char* const account_script;

std::string sandbox_route(std::string_view id, std::string_view rest = "");

struct Guest {
  // `rest` is a route under /v1/sandboxes/{id}.
  Result<Upstream> open(std::string_view method, std::string_view rest, const Json& body = {}) const;
  Result<Json> ask(std::string_view method, std::string_view rest, const Json& body = {}) const;

  // The output of a script that /bin/sh runs as root.
  Result<std::string> run_script(const char* script) const;

  // Takes the user and the working folder from the sandbox's template.
  Result<> take_defaults();

  // A relative path starts at the working folder, if there is one. Else it starts at the user's home, as one
  // with a tilde does.
  std::string resolve(std::string_view path) const;

  // Whether this error came about because the sandbox has ended, or is paused.
  bool is_gone(const Error& error) const;

  // The SDKs know that case by the status and these words.
  Result<> answer_gone() const;

  Client& client;
  PoolClient pool;
  std::string id;
  std::string user = default_user;
  std::string workdir;
};

// The bytes of the pool's `stdout` or `stderr` event.
std::string output_in(const Json& event);

// A line for the command's stderr, from a `note` or `dropped` event; empty for any other.
std::string note_in(const Json& event);

// Fails unless the pool's `exit` event says that the command came to an end of its own.
Result<> check_exit(const Json& event);

}  // namespace mayfly::gateway::e2b
