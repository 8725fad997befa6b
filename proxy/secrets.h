// Putting secrets into requests.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lib/http/reader.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

std::string make_placeholder();

// USER:PASSWORD, if the field has Basic credentials.
std::optional<std::string> basic_credentials(const HttpField& field);

// Both look in the values of fields, and inside Basic credentials.
bool mentions(const HttpHead& request, const Secret& secret);
Result<> substitute(HttpHead& request, const Secret& secret);

// Looks for a secret's placeholder in one body, which comes in chunks.
class PlaceholderWatch {
 public:
  explicit PlaceholderWatch(const Secret& secret) : secret_(&secret) {}

  const Secret& secret() const { return *secret_; }

  // True only for the chunk in which the first placeholder ends.
  bool finds_in(std::string_view chunk);

 private:
  const Secret* secret_;
  std::string tail_;
  bool found_ = false;
};

}  // namespace mayfly::proxy
