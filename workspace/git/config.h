// Git's config files (git-config(1), "Syntax"). What crosses the boundary is always written anew, so
// git never reads text that was only judged here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mayfly::workspace {

inline constexpr std::size_t max_git_config_bytes = std::size_t{16} << 20;

struct GitSetting {
  bool is(std::string_view in_section, std::string_view named) const {
    return section == in_section && key == named;
  }
  bool operator==(const GitSetting&) const = default;

  std::string section;  // lower case
  std::string subsection;
  std::string key;  // lower case
  std::string value;
};
using GitConfig = std::vector<GitSetting>;

// Follows no includes. Stops at the first fault, at which git would refuse the file.
GitConfig parse_git_config(std::string_view text);
std::string format_git_config(const GitConfig& config);

// The last value given; empty if there is none.
std::string git_value(const GitConfig& config, std::string_view section, std::string_view key);

// Whether it has only letters, digits and this punctuation, and cannot be taken for an option.
bool is_plain_word(std::string_view word, std::string_view punctuation);

}  // namespace mayfly::workspace
