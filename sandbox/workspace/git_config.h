// Git's config files (git-config(1), "Syntax"), and the forms in which they may cross the boundary.
// What crosses is always written anew, so git never reads text that was only judged here.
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

struct GuestGitConfig {
  GitConfig config;
  bool had_credentials = false;
};

// For the way in: what shapes the repository, without credentials or what needs the caller's keys.
GuestGitConfig without_credentials(const GitConfig& config);

// For the way out: the format, web remotes and what branches track. Nothing that names a program or a path.
GitConfig plain_git_config(const GitConfig& config);

}  // namespace mayfly::workspace
