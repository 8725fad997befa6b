#include "proxy/scrubber.h"

#include <algorithm>
#include <cstring>

#include "lib/base/base64.h"
#include "lib/base/json.h"

namespace mayfly::proxy {
namespace {

constexpr auto npos = std::string_view::npos;

// How a value looks inside a longer text's base64 depends on its `offset` modulo 3. This returns the
// characters that the value alone determines at that offset, without those that it shares with its
// neighbours.
std::string base64_core(const std::string& value, std::size_t offset) {
  const std::size_t first = (offset * 8 + 5) / 6;
  const std::size_t last = (offset + value.size()) * 8 / 6;
  return to_base64(std::string(offset, '\0') + value).substr(first, last - first);
}

// As most servers encode it, leaving RFC 3986's unreserved characters alone.
std::string percent_encoded(std::string_view value) {
  std::string encoded;
  for (const char c : value) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._~").find(c) != npos;
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

// What most keys are made of, in each of their encodings.
bool is_token_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("-._~+/=%").find(c) != npos;
}

}  // namespace

bool could_be_ordinary_text(std::string_view value) {
  return value.size() < 12 || value.find_first_of("0123456789") == npos;
}

Scrubber::Scrubber(std::span<const Secret* const> secrets) {
  for (const Secret* secret : secrets) values_.emplace_back(secret, "");
  make_patterns();
}

void Scrubber::add_patterns(const std::string& value, const Secret* secret) {
  const std::string json = quote_json(value);
  std::set<std::string> forms{value, json.substr(1, json.size() - 2), percent_encoded(value)};
  for (const std::size_t offset : {0, 1, 2}) {
    // Any text in base64 would hold a shorter one.
    if (const std::string core = base64_core(value, offset); core.size() >= 4) forms.insert(core);
  }
  for (const std::string& form : forms) patterns_.push_back({form, secret});
  if (!std::ranges::all_of(value, is_token_character)) are_all_tokens_ = false;
}

void Scrubber::make_patterns() {
  patterns_.clear();
  for (auto& [secret, value] : values_) {
    value = secret->value;
    add_patterns(value, secret);
    for (const std::string& earlier : secret->earlier_values) add_patterns(earlier, secret);
  }
  // Masking a value that is part of another first would hide the rest of that one from the search.
  std::ranges::sort(patterns_, std::greater(), [](const Pattern& pattern) { return pattern.text.size(); });
}

void Scrubber::scrub(std::string& text) {
  // A secret may be renewed while a connection is open.
  if (std::ranges::any_of(values_, [](const auto& one) { return one.first->value != one.second; }))
    make_patterns();
  for (const auto& [pattern, secret] : patterns_) {
    char* at = text.data();
    char* const end = at + text.size();
    while ((at = static_cast<char*>(::memmem(at, end - at, pattern.data(), pattern.size()))) != nullptr) {
      at = std::fill_n(at, pattern.size(), '*');
      found_.insert(secret);
    }
  }
}

bool Scrubber::may_be_in_a_value(char c) const {
  return are_all_tokens_ ? is_token_character(c) : c != '\r' && c != '\n';
}

// How much is held must not depend on whether the tail matches a value, or a guest that makes the server
// repeat its guesses could learn the value byte by byte. So it depends only on the kind of character. No
// value spans a line break and few span a quote or a brace, so streams of lines or of JSON are not delayed.
std::string Scrubber::pass(std::string_view bytes) {
  if (is_idle()) return std::string(bytes);
  std::string text = flushed_ + held_;
  text += bytes;
  scrub(text);
  const std::size_t sent = flushed_.size();
  const std::size_t longest = patterns_.front().text.size();
  std::size_t safe = text.size();
  while (safe > 0 && text.size() - safe < longest - 1 && may_be_in_a_value(text[safe - 1])) --safe;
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

}  // namespace mayfly::proxy
