#include "sandbox/workspace/git_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "base/text.h"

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

// Whether the word is among these, which spaces separate.
bool among(std::string_view word, std::string_view words) {
  const auto all = split(words, ' ');
  return std::find(all.begin(), all.end(), word) != all.end();
}

bool mentions(std::string_view text, std::string_view words) {
  const auto all = split(words, ' ');
  return std::any_of(all.begin(), all.end(), [&](auto word) { return text.find(word) != std::string::npos; });
}

// A token may stand as the user name, or in the query. Only SSH keeps its user, which names an account.
std::string without_url_secrets(std::string text) {
  for (auto at = text.find("://"); at != std::string::npos; at = text.find("://", at + 3)) {
    const auto start = at + 3;
    const auto url = std::string_view(text).substr(start, text.find_first_of(" \t\n", start) - start);
    const auto user = url.substr(0, url.substr(0, url.find('/')).rfind('@') + 1);
    const bool names_account = text.substr(0, at).ends_with("ssh") && user.find(':') == std::string::npos;
    if (const auto query = url.find('?', user.size()); query != std::string::npos) {
      text.erase(start + query, url.size() - query);
    }
    if (!names_account) text.erase(start, user.size());
  }
  return text;
}

bool is_credential(const GitSetting& setting) {
  return among(setting.section, "credential sendemail imap") ||
         mentions(setting.key, "token passw secret apikey extraheader cookie askpass sshcommand sslkey") ||
         (setting.section == "http" && setting.key == "sslcert");
}

bool suits_guest(const GitSetting& setting) {
  return among(setting.section,
               "core extensions remote branch submodule user author committer pull push fetch merge rebase "
               "diff apply am index init commit tag status log blame color gc pack feature filter lfs i18n "
               "rerere worktree advice notes") &&
         !among(setting.key, "gpgsign forcesignannotated signingkey fsmonitor proxy gitproxy");
}

bool is_plain_word(std::string_view word, std::string_view punctuation) {
  return !word.starts_with('-') && std::all_of(word.begin(), word.end(), [&](unsigned char c) {
    return std::isalnum(c) != 0 || c >= 0x80 || punctuation.find(static_cast<char>(c)) != std::string::npos;
  });
}

bool is_plain(const GitSetting& setting) {
  const auto& [section, subsection, key, value] = setting;
  if (subsection.empty()) {
    return is_plain_word(value, "") &&
           ((section == "core" &&
             among(key, "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase")) ||
            (section == "extensions" && among(key, "objectformat refstorage")));
  }
  if (!is_plain_word(subsection, "-_./")) return false;
  if (setting.is("remote", "url")) {
    return (value.starts_with("https://") || value.starts_with("http://")) && is_plain_word(value, "-_./:~");
  }
  if (setting.is("branch", "remote")) return is_plain_word(value, "-_.");
  return (setting.is("remote", "fetch") || setting.is("branch", "merge")) && is_plain_word(value, "-_./:+*");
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

GuestGitConfig without_credentials(const GitConfig& config) {
  GuestGitConfig guest;
  for (const GitSetting& setting : config) {
    const GitSetting clean{setting.section, without_url_secrets(setting.subsection), setting.key,
                           without_url_secrets(setting.value)};
    guest.had_credentials |= is_credential(setting) || clean != setting;
    if (!is_credential(setting) && suits_guest(setting)) guest.config.push_back(clean);
  }
  return guest;
}

GitConfig plain_git_config(const GitConfig& config) {
  GitConfig plain;
  std::copy_if(config.begin(), config.end(), std::back_inserter(plain), is_plain);
  return plain;
}

}  // namespace mayfly::workspace
