// The part of a URL rule that says which requests it allows at its host.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mayfly::rules {

struct Request {
  bool over_tls = false;
  std::uint16_t port = 0;
  std::string method;
  std::string path;  // from normal_path()
  bool has_body = false;
};

// A GET or a HEAD with a body could send out a whole working set under a rule that is meant for fetching. So
// only a rule that names no method allows one.
inline bool is_fetch_with_body(const Request& request) {
  return request.has_body && (request.method == "GET" || request.method == "HEAD");
}

struct RequestPattern {
  bool matches(const Request& request) const;

  // Whether this matches every request that `other` does.
  bool covers(const RequestPattern& other) const;

  bool over_tls = false;
  std::uint16_t port = 0;
  std::vector<std::string> methods;  // empty for any
  // From normal_path(). In a preset's, a segment may be {}, which stands for one plain name.
  std::string path;
  bool is_prefix = false;
};

}  // namespace mayfly::rules
