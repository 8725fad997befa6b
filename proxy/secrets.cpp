#include "proxy/secrets.h"

#include <algorithm>
#include <cstring>

#include "lib/base/base64.h"
#include "lib/base/random.h"
#include "lib/base/text.h"

namespace mayfly::proxy {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view basic_scheme = "basic ";
// For one request. A guest could otherwise inflate it hugely by repeating a long secret's placeholder.
constexpr std::size_t max_uses = 16;

// Returns whether it replaced any.
Result<bool> replace_in(std::string& text, const Secret& secret, std::size_t& uses) {
  const std::size_t before = uses;
  for (std::size_t at = 0; (at = text.find(secret.placeholder, at)) != npos; at += secret.value.size()) {
    if (++uses > max_uses) return fail("it uses {} more than {} times", secret.name, max_uses);
    text.replace(at, secret.placeholder.size(), secret.value);
  }
  return uses > before;
}

}  // namespace

std::string make_placeholder() { return "mayfly-placeholder-" + random_hex(16); }

std::optional<std::string> basic_credentials(const HttpField& field) {
  const std::string_view value = field.value;
  if (!field.is("authorization") || to_lower(value.substr(0, basic_scheme.size())) != basic_scheme) {
    return std::nullopt;
  }
  return from_base64(value.substr(basic_scheme.size()));
}

bool mentions(const HttpHead& request, const Secret& secret) {
  return std::ranges::any_of(request.fields, [&](const HttpField& field) {
    return field.value.find(secret.placeholder) != npos ||
           basic_credentials(field).value_or("").find(secret.placeholder) != npos;
  });
}

Result<> substitute(HttpHead& request, const Secret& secret) {
  std::size_t uses = 0;
  for (HttpField& field : request.fields) {
    // The Host field has been checked, and must reach the server as it was then.
    if (field.is("host")) continue;
    auto credentials = basic_credentials(field);
    if (credentials && TRY(replace_in(*credentials, secret, uses))) {
      field.value = field.value.substr(0, basic_scheme.size()) + to_base64(*credentials);
    } else {
      TRY(replace_in(field.value, secret, uses));
    }
  }
  return {};
}

bool PlaceholderWatch::finds_in(std::string_view chunk) {
  if (found_) return false;
  const std::string& placeholder = secret_->placeholder;
  const std::size_t overlap = placeholder.size() - 1;
  tail_ += chunk.substr(0, overlap);
  found_ = tail_.find(placeholder) != npos ||
           ::memmem(chunk.data(), chunk.size(), placeholder.data(), placeholder.size()) != nullptr;
  if (chunk.size() > overlap) tail_ = chunk.substr(chunk.size() - overlap);
  tail_.erase(0, tail_.size() - std::min(tail_.size(), overlap));
  return found_;
}

}  // namespace mayfly::proxy
