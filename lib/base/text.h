// Text from users and guests: splitting it, checking it and showing it safely.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly {

// Safe for a terminal: control characters, direction overrides and bad UTF-8 become \xNN.
std::string printable(std::string_view text);

bool is_utf8(std::string_view text);

// UTF-8 without a byte order mark, from UTF-8 or from UTF-16 that has one.
std::string decode_text_file(std::string_view bytes);

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

// Takes LF and CRLF endings. A last line needs none.
std::vector<std::string_view> split_lines(std::string_view text);

std::string join(std::span<const std::string> parts, std::string_view separator);

// `from` is not empty.
std::string replace_all(std::string text, std::string_view from, std::string_view to);

// One word for a POSIX shell, quoted only if it must be.
std::string shell_quote(std::string_view word);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view hex);

// The candidate with the fewest edits to `word`; empty if there are no candidates.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

}  // namespace mayfly
