// Keeps a guest from reading a secret that a server sends back.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proxy/rules.h"

namespace mayfly::proxy {

// Whether a download could hold the value by chance, so that overwriting it might spoil the download.
bool could_be_ordinary_text(std::string_view value);

// Overwrites each value with the same number of asterisks, so Content-Length stays true. It recognises a
// value as it is, in base64, percent-encoded and JSON-escaped.
class Scrubber {
 public:
  explicit Scrubber(std::span<const Secret* const> secrets);

  bool is_idle() const { return patterns_.empty(); }
  void scrub(std::string& text);

  // For a stream: returns what is safe to send, and holds back a tail that may begin a value.
  std::string pass(std::string_view bytes);

  // Gives up the tail, at the end of a message. If that began a value, pass() still overwrites the rest.
  std::string flush();

  // The secrets that were overwritten since the last call.
  std::set<const Secret*> take_found() { return std::exchange(found_, {}); }

 private:
  struct Pattern {
    std::string text;
    const Secret* secret;
  };

  void make_patterns();
  void add_patterns(const std::string& value, const Secret* secret);
  bool may_be_in_a_value(char c) const;

  std::vector<std::pair<const Secret*, std::string>> values_;  // as they were when the patterns were made
  std::vector<Pattern> patterns_;                              // the longest first
  bool are_all_tokens_ = true;
  std::string held_;
  std::string flushed_;  // the last bytes that were given up, in which a value may begin
  std::set<const Secret*> found_;
};

}  // namespace mayfly::proxy
