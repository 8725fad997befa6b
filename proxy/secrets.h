// Putting secrets into requests, and taking their echoes out of replies.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/http/reader.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

std::string make_placeholder();

// Both look in the values of fields, and inside Basic credentials.
bool mentions(const HttpHead& request, const Secret& secret);
Result<> substitute(HttpHead& request, const Secret& secret);

// Looks for a secret's placeholder in one body, which comes in pieces.
class PlaceholderWatch {
 public:
  explicit PlaceholderWatch(const Secret& secret) : secret_(&secret) {}

  const Secret& secret() const { return *secret_; }

  // True only for the piece in which the first placeholder ends.
  bool finds_in(std::string_view piece);

 private:
  const Secret* secret_;
  std::string tail_;
  bool found_ = false;
};

// Keeps a guest from reading a secret that a server echoes. It overwrites each value with the same number of
// asterisks, so Content-Length stays true. It recognises a value as it is, in base64, percent-encoded and
// JSON-escaped.
class Scrubber {
 public:
  // Shorter values would turn up in downloads by chance.
  static constexpr std::size_t min_length = 6;

  explicit Scrubber(std::span<const Secret* const> secrets);

  bool is_idle() const { return patterns_.empty(); }
  void scrub(std::string& text) const;

  // For a stream: returns what is safe to send, and holds back a tail that may begin a value.
  std::string pass(std::string_view bytes);
  bool holds_bytes() const { return !held_.empty(); }

  // Gives up the tail. If that began a value, pass() still overwrites the value's rest.
  std::string flush();

 private:
  std::vector<std::string> patterns_;
  std::size_t longest_ = 0;
  std::string held_;
  std::string flushed_;  // the last bytes that were given up, in which a value may begin
};

}  // namespace mayfly::proxy
