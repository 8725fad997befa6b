#include "workspace/git/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "lib/base/text.h"

namespace mayfly::workspace {
namespace {

class ConfigReader {
 public:
  explicit ConfigReader(std::string_view text) : rest_(text) {
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  }

  GitConfig read() {
    GitConfig config;
    GitSetting setting;
    while (!rest_.empty()) {
      if (std::isalpha(static_cast<unsigned char>(rest_.front())) != 0) {
        if (setting.section.empty() || !read_setting(setting)) break;
        config.push_back(setting);
        continue;
      }
      const char c = next();
      if (c == '#' || c == ';') {
        skip_line();
      } else if (c == '[' ? !read_section(setting) : !is_blank(c) && c != '\n') {
        break;
      }
    }
    return config;
  }

 private:
  static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

  // The end of the text reads as the end of a line.
  char next() {
    if (rest_.starts_with("\r\n")) rest_.remove_prefix(1);
    if (rest_.empty()) return '\n';
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  char next_after_blanks() {
    char c = next();
    while (is_blank(c)) c = next();
    return c;
  }

  void skip_line() {
    while (next() != '\n') continue;
  }

  std::string read_name() {
    const auto end = std::find_if(rest_.begin(), rest_.end(), [](unsigned char c) {
      return std::isalnum(c) == 0 && c != '-' && c != '.';
    });
    const std::string_view name(rest_.begin(), end);
    rest_.remove_prefix(name.size());
    return to_lower(name);
  }

  bool read_section(GitSetting& setting) {
    constexpr std::size_t longest = 1024;  // every setting holds a copy
    const std::string name = read_name();
    const auto dot = name.find('.');
    setting.section = name.substr(0, dot);
    setting.subsection = dot == std::string::npos ? "" : name.substr(dot + 1);
    char c = next_after_blanks();
    if (c == '"') {
      while ((c = next()) != '"') {
        if (c == '\\') c = next();
        if (c == '\n') return false;
        setting.subsection += c;
      }
      c = next();
    }
    return c == ']' && setting.section.size() + setting.subsection.size() <= longest;
  }

  bool read_setting(GitSetting& setting) {
    setting.key = read_name();
    const char c = next_after_blanks();
    if (c != '=' && c != '\n') return false;
    const auto value = c == '=' ? read_value() : "true";
    setting.value = value.value_or("");
    return value.has_value();
  }

  std::optional<std::string> read_value() {
    std::string value;
    std::string blanks;
    bool quoted = false;
    for (char c = next(); c != '\n'; c = next()) {
      if (!quoted && (c == '#' || c == ';')) {
        skip_line();
        break;
      }
      if (!quoted && is_blank(c)) {
        if (!value.empty()) blanks += c;
        continue;
      }
      value += std::exchange(blanks, "");
      if (c == '"') {
        quoted = !quoted;
      } else if (c != '\\') {
        value += c;
      } else if (const char escaped = next(); escaped != '\n') {
        const auto escape = std::string_view("ntb\\\"").find(escaped);
        if (escape == std::string_view::npos) return std::nullopt;
        value += "\n\t\b\\\""[escape];
      }
    }
    return quoted ? std::nullopt : std::optional(value);
  }

  std::string_view rest_;
};

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

}  // namespace

GitConfig parse_git_config(std::string_view text) { return ConfigReader(text).read(); }

std::string format_git_config(const GitConfig& config) {
  std::string text;
  std::string open_section;
  for (const auto& [section, subsection, key, value] : config) {
    const std::string heading = subsection.empty() ? section : section + " " + quote(subsection);
    if (std::exchange(open_section, heading) != heading) text += fmt::format("[{}]\n", heading);
    const bool bare = !value.empty() && is_plain_word(value, "-_./:+*@~");
    text += fmt::format("\t{} = {}\n", key, bare ? value : quote(value));
  }
  return text;
}

std::string git_value(const GitConfig& config, std::string_view section, std::string_view key) {
  const auto last = std::find_if(config.rbegin(), config.rend(), [&](const GitSetting& setting) {
    return setting.is(section, key) && setting.subsection.empty();
  });
  return last == config.rend() ? "" : last->value;
}

bool is_plain_word(std::string_view word, std::string_view punctuation) {
  return !word.starts_with('-') && std::all_of(word.begin(), word.end(), [&](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 || punctuation.find(static_cast<char>(c)) != std::string::npos;
  });
}

}  // namespace mayfly::workspace
