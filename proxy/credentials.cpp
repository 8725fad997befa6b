#include "proxy/credentials.h"

#include <algorithm>
#include <array>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/http/url.h"
#include "proxy/secrets.h"

namespace mayfly::proxy {
namespace {

using Secrets = std::span<const Secret* const>;

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_jar_size = 256 * KiB;
// Schemes, user names and subprotocols have no longer words, and keys do.
constexpr std::size_t max_word = 20;

// An API names its fields as it likes, so no list of the harmless ones can be whole. These are the endings of
// the names that carry credentials, in lower case and without punctuation.
constexpr auto credential_endings = std::to_array<std::string_view>(
    {"accesskey", "apikey", "auth", "authentication", "authkey", "authorization", "bearer", "credential",
     "credentials", "jwt", "passwd", "password", "pwd", "secret", "secretkey", "signature", "subscriptionkey",
     "token"});
constexpr auto credential_names = std::to_array<std::string_view>({"key", "pass", "sig"});
constexpr auto harmless_endings = std::to_array<std::string_view>(
    {"continuationtoken", "csrftoken", "deltatoken", "idempotencykey", "nexttoken", "pagetoken",
     "paginationtoken", "secwebsocketkey", "skiptoken", "synctoken", "xsrftoken"});

bool is_alphanumeric(unsigned char c) { return std::isalnum(c) != 0; }

// In a query, many other things are called keys.
bool names_a_credential(std::string_view given, bool is_field) {
  std::string name = to_lower(given);
  std::erase_if(name, [](char c) { return !is_alphanumeric(c); });
  const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
  if (std::ranges::any_of(harmless_endings, ends_name)) return false;
  return std::ranges::any_of(credential_endings, ends_name) ||
         std::ranges::count(credential_names, name) > 0 || (is_field && ends_name("key"));
}

std::string without_placeholders(std::string_view given, Secrets secrets) {
  std::string text(given);
  for (const Secret* secret : secrets) {
    const std::string& placeholder = secret->placeholder;
    for (std::size_t at = 0; (at = text.find(placeholder, at)) != npos;) text.erase(at, placeholder.size());
  }
  return text;
}

bool has_long_word(std::string_view text) {
  std::size_t length = 0;
  for (const char c : text) {
    length = is_alphanumeric(c) || c == '-' || c == '_' ? length + 1 : 0;
    if (length > max_word) return true;
  }
  return false;
}

// A server might take either of two keys in one value, so a placeholder does not excuse the rest.
bool is_own(std::string_view value, Secrets secrets) {
  const std::string rest = without_placeholders(value, secrets);
  return !value.empty() && (rest.size() == value.size() || has_long_word(rest));
}

bool has_own_credential(const HttpField& field, Secrets secrets) {
  // A browser's WebSocket can set no other field, so APIs take keys in this one.
  if (field.is("sec-websocket-protocol")) return has_long_word(without_placeholders(field.value, secrets));
  const bool is_credential =
      names_a_credential(field.name, true) || to_lower(field.value).starts_with("bearer ");
  return is_credential && is_own(basic_credentials(field).value_or(field.value), secrets);
}

std::string cookie_key(const std::string& host, std::string_view cookie) {
  const std::size_t equals = std::min(cookie.find('='), cookie.size());
  return fmt::format("{} {}={}", host, trim(cookie.substr(0, equals)),
                     trim(cookie.substr(std::min(equals + 1, cookie.size()))));
}

}  // namespace

std::string find_own_credential(const HttpHead& request, Secrets secrets) {
  for (const HttpField& field : request.fields) {
    if (has_own_credential(field, secrets)) return fmt::format("{:.100} field", to_lower(field.name));
  }
  const std::size_t mark = request.target.find('?');
  if (mark == npos) return "";
  // Some servers also split a query at semicolons.
  std::string query = request.target.substr(mark + 1);
  std::ranges::replace(query, ';', '&');
  for (const std::string_view parameter : split(query, '&')) {
    const std::size_t equals = parameter.find('=');
    if (equals == npos) continue;
    // Servers differ on what a malformed name means, so it may mean anything.
    const auto name = decode_component(parameter.substr(0, equals));
    if ((!name || names_a_credential(*name, false)) && is_own(parameter.substr(equals + 1), secrets))
      return fmt::format("{:.100} parameter", parameter.substr(0, equals));
  }
  return "";
}

void CookieJar::take_from(const HttpHead& response, const std::string& host) {
  for (const std::string_view value : response.values("set-cookie")) {
    const auto [cookie, is_new] = cookies_.insert(cookie_key(host, value.substr(0, value.find(';'))));
    if (!is_new) continue;
    oldest_first_.push_back(cookie);
    size_ += cookie->size();
  }
  for (; size_ > max_jar_size; oldest_first_.pop_front()) {
    size_ -= oldest_first_.front()->size();
    cookies_.erase(oldest_first_.front());
  }
}

bool CookieJar::remove_unknown(HttpHead& request, const std::string& host, Secrets secrets) const {
  bool has_removed = false;
  for (HttpField& field : request.fields) {
    if (!field.is("cookie")) continue;
    std::vector<std::string> kept;
    for (const std::string_view cookie : split(field.value, ';')) {
      const std::string_view value = trim(cookie.substr(cookie.find('=') + 1));
      if (cookies_.contains(cookie_key(host, cookie)) || (!value.empty() && !is_own(value, secrets))) {
        kept.emplace_back(trim(cookie));
      } else if (!trim(cookie).empty()) {
        has_removed = true;
      }
    }
    field.value = join(kept, "; ");
  }
  std::erase_if(request.fields,
                [](const HttpField& field) { return field.is("cookie") && field.value.empty(); });
  return has_removed;
}

}  // namespace mayfly::proxy
