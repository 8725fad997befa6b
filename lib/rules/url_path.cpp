#include "lib/rules/url_path.h"

#include <uninorm.h>

#include <algorithm>
#include <optional>

#include "lib/base/owned.h"
#include "lib/base/text.h"

namespace mayfly::rules {
namespace {

constexpr auto npos = std::string_view::npos;

// A chain of proxies may decode a path once at each step.
constexpr int max_decodings = 3;

// The byte that an escape at the start of the text stands for.
std::optional<char> escaped_byte(std::string_view text) {
  if (!text.starts_with('%')) return std::nullopt;
  const auto byte = from_hex(to_lower(text.substr(1, 2)));
  return byte && byte->size() == 1 ? std::optional(byte->front()) : std::nullopt;
}

std::string decode_once(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = escaped_byte(text.substr(at));
    decoded += byte.value_or(text[at]);
    if (byte) at += 2;
  }
  return decoded;
}

// Some servers take the full-width forms of dots and slashes for the plain ones.
std::string fold_compatible(const std::string& text) {
  std::size_t size = 0;
  const Owned<std::uint8_t, std::free> folded(::u8_normalize(
      UNINORM_NFKC, reinterpret_cast<const std::uint8_t*>(text.data()), text.size(), nullptr, &size));
  if (!folded) throw std::bad_alloc();
  return {reinterpret_cast<const char*>(folded.get()), size};
}

// What the most eager server would make of the path.
Result<std::string> decode_fully(std::string_view path) {
  std::string text(path);
  for (int round = 0; round <= max_decodings; ++round) {
    const std::string decoded = decode_once(text);
    // An overlong form, such as %C0%AE, is a dot to a lax decoder.
    if (!is_utf8(decoded)) return fail("it is not UTF-8");
    std::string folded = fold_compatible(decoded);
    if (folded == text) return text;
    text = std::move(folded);
  }
  return fail("it is escaped more than {} times over", max_decodings);
}

// Servers in Java drop what follows a `;`, those that decode early see a query or a fragment start, and
// Windows drops spaces and further dots.
bool may_climb(std::string_view segment) {
  const std::string_view name = segment.substr(0, segment.find_first_of(";?#"));
  return name.find_first_not_of(". ") == npos && std::ranges::count(name, '.') > 1;
}

Result<> check_stays_put(std::string_view path) {
  const std::string text = TRY(decode_fully(path));
  if (std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }))
    return fail("it holds a control character");
  if (text.find('\\') != npos) return fail("it holds a backslash");
  if (std::ranges::any_of(split(text, '/'), may_climb)) return fail("it holds a '..' segment");
  return {};
}

bool is_unreserved(char c) {
  return (c > 0 && std::isalnum(c) != 0) || std::string_view("-._~").find(c) != npos;
}

}  // namespace

Result<std::string> normal_path(std::string_view path) {
  if (!path.starts_with('/')) return fail("it does not start with a slash");
  if (path.find_first_of("?#") != npos) return fail("it holds a ? or a #");
  TRY(check_stays_put(path));
  std::string normal;
  for (std::size_t at = 0; at < path.size(); ++at) {
    const auto escaped = escaped_byte(path.substr(at));
    if (path[at] == '%' && !escaped) return fail("a % does not start two hex digits");
    const char c = escaped.value_or(path[at]);
    if (escaped) at += 2;
    if (is_unreserved(c) || (!escaped && std::string_view("/:@!$&()+,;=").find(c) != npos)) {
      normal += c;
    } else {
      normal += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return normal;
}

}  // namespace mayfly::rules
