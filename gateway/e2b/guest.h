// One sandbox, as the routes that E2B serves inside it see it.
#pragma once

#include "gateway/e2b/answers.h"
#include "gateway/tenant_client.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"

namespace mayfly::gateway::e2b {

inline constexpr const char* default_user = "user";
inline constexpr const char* default_home = "/home/user";

inline std::string home_of(const std::string& user) { return user == "root" ? "/root" : "/home/" + user; }

// The labels in which a built template keeps its last USER and WORKDIR.
inline constexpr const char* user_label = "e2b-user";
inline constexpr const char* workdir_label = "e2b-workdir";

// Adds the account that its first argument names, or else `user`, unless the image has it.
extern const char* const account_script;

struct Guest {
  // Returns once the pool has accepted the request.
  Result<api::Request> open(const api::Target& target, const Json& body = {}) const;
  Result<Json> ask(const api::Target& target, const Json& body = {}) const;

  template <HasFields Answer>
  Result<Answer> ask_for(const api::Target& target, const Json& body = {}) const {
    return api::read<Answer>(ask(target, body));
  }
  Result<api::SandboxInfo> inspect() const;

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

  ServerConnection& client;
  TenantClient pool;
  std::string id;
  std::string user = default_user;
  std::string workdir;
};

// As NAME=VALUE, which is how the pool takes them.
std::vector<std::string> as_variables(const std::map<std::string, std::string>& values);

// A line for the command's stderr, from a `note` or `dropped` event; empty for any other.
std::string note_in(const Json& event);

// Fails unless the pool's `exit` event says that the command came to an end of its own.
Result<api::Ending> check_exit(const Json& event);

// The sandbox's plain HTTP routes. Each answers, or returns the error to answer with. These two serve /files,
// in transfers.cpp.
Result<> download(const Guest& guest, const std::string& path);
Result<> upload(const Guest& guest, const std::string& path);

// This serves all of the interpreter's port, in interpreter.cpp.
Result<> serve_interpreter(const Guest& guest);

}  // namespace mayfly::gateway::e2b
