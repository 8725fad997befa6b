#include "lib/rules/requests.h"

#include <algorithm>

#include "lib/base/text.h"

namespace mayfly::rules {
namespace {

// A {} takes no escape and no `;`, with which a server could find more segments, or fewer, than we do.
bool segment_matches(std::string_view wanted, std::string_view given) {
  if (wanted != "{}" || given == wanted) return given == wanted;
  return !given.empty() && given != "." && given.find_first_of("%;") == std::string_view::npos;
}

bool path_matches(const RequestPattern& pattern, std::string_view path) {
  if (pattern.is_prefix) return path.starts_with(pattern.path);
  return std::ranges::equal(split(pattern.path, '/'), split(path, '/'), segment_matches);
}

}  // namespace

bool RequestPattern::matches(const Request& request) const {
  if (request.over_tls != over_tls || request.port != port || !path_matches(*this, request.path))
    return false;
  return methods.empty() || (std::ranges::count(methods, request.method) > 0 && !is_fetch_with_body(request));
}

bool RequestPattern::covers(const RequestPattern& other) const {
  if (other.over_tls != over_tls || other.port != port) return false;
  if ((other.is_prefix && !is_prefix) || !path_matches(*this, other.path)) return false;
  const auto is_ours = [&](const std::string& method) { return std::ranges::count(methods, method) > 0; };
  return methods.empty() || (!other.methods.empty() && std::ranges::all_of(other.methods, is_ours));
}

}  // namespace mayfly::rules
