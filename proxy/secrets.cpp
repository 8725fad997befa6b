#include "proxy/secrets.h"

#include <algorithm>
#include <cstring>

#include "lib/base/base64.h"
#include "lib/base/json.h"
#include "lib/base/random.h"
#include "lib/base/text.h"

namespace mayfly::proxy {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view basic_scheme = "basic ";
// For one request. A guest could otherwise inflate it hugely by repeating a long secret's placeholder.
constexpr std::size_t max_uses = 16;

std::optional<std::string> basic_credentials(const HttpField& field) {
  const std::string_view value = field.value;
  if (!field.is("authorization") || to_lower(value.substr(0, basic_scheme.size())) != basic_scheme) {
    return std::nullopt;
  }
  return from_base64(value.substr(basic_scheme.size()));
}

// Returns whether it replaced any.
Result<bool> replace_in(std::string& text, const Secret& secret, std::size_t& uses) {
  const std::size_t before = uses;
  for (std::size_t at = 0; (at = text.find(secret.placeholder, at)) != npos; at += secret.value.size()) {
    if (++uses > max_uses) return fail("it uses {} more than {} times", secret.name, max_uses);
    text.replace(at, secret.placeholder.size(), secret.value);
  }
  return uses > before;
}

// How a value looks inside a longer text's base64 depends on its `offset` modulo 3. This returns the
// characters that the value alone determines at that offset, without those that it shares with its
// neighbours.
std::string base64_core(const std::string& value, std::size_t offset) {
  const std::size_t first = (offset * 8 + 5) / 6;
  const std::size_t last = (offset + value.size()) * 8 / 6;
  return to_base64(std::string(offset, '\0') + value).substr(first, last - first);
}

std::string percent_encoded(std::string_view value) {
  std::string encoded;
  for (const char c : value) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._~").find(c) != npos;
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace

std::string make_placeholder() { return "mayfly-placeholder-" + random_hex(16); }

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

Scrubber::Scrubber(std::span<const Secret* const> secrets) {
  for (const Secret* secret : secrets) {
    const std::string& value = secret->value;
    if (value.size() < min_length) continue;
    const std::string json = quote_json(value);
    patterns_.insert(patterns_.end(), {value, json.substr(1, json.size() - 2), percent_encoded(value),
                                       base64_core(value, 0), base64_core(value, 1), base64_core(value, 2)});
  }
  // Longest first: masking a value that is part of another would hide the rest of that one from the search.
  std::ranges::sort(patterns_, [](const std::string& a, const std::string& b) {
    return a.size() != b.size() ? a.size() > b.size() : a < b;
  });
  patterns_.erase(std::unique(patterns_.begin(), patterns_.end()), patterns_.end());
  if (!patterns_.empty()) longest_ = patterns_.front().size();
}

void Scrubber::scrub(std::string& text) const {
  for (const std::string& pattern : patterns_) {
    char* at = text.data();
    char* const end = at + text.size();
    while ((at = static_cast<char*>(::memmem(at, end - at, pattern.data(), pattern.size()))) != nullptr) {
      at = std::fill_n(at, pattern.size(), '*');
    }
  }
}

// How much is held must not depend on whether the tail matches a value, or a guest that makes the
// server repeat its guesses could learn the value byte by byte. No value spans a line break, so
// events and other line-wise streams are never delayed.
std::string Scrubber::pass(std::string_view bytes) {
  if (is_idle()) return std::string(bytes);
  std::string text = flushed_ + held_;
  text += bytes;
  scrub(text);
  const std::size_t sent = flushed_.size();
  std::size_t safe = text.size() - std::min(text.size(), longest_ - 1);
  if (const auto line_end = std::string_view(text).substr(safe).find_last_of("\r\n"); line_end != npos) {
    safe += line_end + 1;
  }
  flushed_.erase(0, safe);
  safe = std::max(safe, sent);
  held_ = text.substr(safe);
  text.resize(safe);
  return text.erase(0, sent);
}

std::string Scrubber::flush() {
  flushed_ += held_;
  return std::exchange(held_, {});
}

bool PlaceholderWatch::finds_in(std::string_view piece) {
  if (found_) return false;
  const std::string& placeholder = secret_->placeholder;
  const std::size_t overlap = placeholder.size() - 1;
  tail_ += piece.substr(0, overlap);
  found_ = tail_.find(placeholder) != npos ||
           ::memmem(piece.data(), piece.size(), placeholder.data(), placeholder.size()) != nullptr;
  if (piece.size() > overlap) tail_ = piece.substr(piece.size() - overlap);
  tail_.erase(0, tail_.size() - std::min(tail_.size(), overlap));
  return found_;
}

}  // namespace mayfly::proxy
