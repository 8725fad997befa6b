// At a host that has a secret, a task may use no credential of its own. Otherwise text that was planted in
// its input could give it a key, and have it upload the user's files to that key's account through the
// allowed API.
#pragma once

#include <deque>
#include <set>
#include <span>
#include <string>

#include "lib/http/reader.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

// Names the first field or query parameter that has a credential other than these secrets'
// placeholders, as in "x-api-key field". Empty if there is none. Cookies are left to the jar.
std::string find_own_credential(const HttpHead& request, std::span<const Secret* const> secrets);

// The cookies that hosts with a secret have set, on any of the sandbox's connections.
class CookieJar {
 public:
  void take_from(const HttpHead& response, const std::string& host);

  // Removes each cookie that the host did not set and that is no placeholder. Returns whether there were any.
  // Such a request is not refused, since a copy's guest has cookies that only its parent's proxy saw.
  bool remove_unknown(HttpHead& request, const std::string& host,
                      std::span<const Secret* const> secrets) const;

 private:
  std::set<std::string> cookies_;  // each is HOST NAME=VALUE
  std::deque<std::set<std::string>::iterator> oldest_first_;
  std::size_t size_ = 0;
};

}  // namespace mayfly::proxy
