#include "workspace/pack/credentials.h"

#include <algorithm>
#include <initializer_list>

#include "lib/base/text.h"

namespace mayfly::workspace {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view name, Words words) {
  return std::find(words.begin(), words.end(), name) != words.end();
}

bool ends_in(std::string_view name, Words endings) {
  return std::any_of(endings.begin(), endings.end(), [&](auto ending) { return name.ends_with(ending); });
}

bool is_env_file(std::string_view name) {
  if (name.ends_with(".env")) return !is_one_of(name, {"example.env", "sample.env", "template.env"});
  return name.starts_with(".env.") && !ends_in(name, {".example", ".sample", ".template", ".dist"});
}

bool is_credential_file(std::string_view name) {
  return is_env_file(name) || ends_in(name, {".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx"}) ||
         is_one_of(name, {".envrc",
                          ".netrc",
                          "_netrc",
                          ".pypirc",
                          ".git-credentials",
                          ".gitconfig",
                          ".pgpass",
                          ".my.cnf",
                          ".htpasswd",
                          ".s3cfg",
                          ".boto",
                          ".dockercfg",
                          ".vault-token",
                          ".terraformrc",
                          "credentials.tfrc.json",
                          "application_default_credentials.json",
                          "id_rsa",
                          "id_dsa",
                          "id_ecdsa",
                          "id_ecdsa_sk",
                          "id_ed25519",
                          "id_ed25519_sk"});
}

bool is_tool_login(std::string_view folder, std::string_view name) {
  if (folder == ".config") return is_one_of(name, {"gcloud", "gh", "hub", "rclone"});
  if (folder == ".docker") return name == "config.json";
  if (folder == ".m2") return is_one_of(name, {"settings.xml", "settings-security.xml"});
  return is_one_of(folder, {".cargo", ".gem", ".git"}) && name.starts_with("credentials");
}

// RFC 7468's labels for keys all have these words, as do OpenSSH's and OpenPGP's.
bool starts_with_key_label(std::string_view text) {
  return text.starts_with("-----BEGIN ") &&
         text.substr(0, text.find('\n')).substr(0, 48).find("PRIVATE KEY") != std::string_view::npos;
}

bool has_key_label(std::string_view text) {
  for (auto at = text.find("-----BEGIN "); at != std::string_view::npos;
       at = text.find("-----BEGIN ", ++at)) {
    if (starts_with_key_label(text.substr(at))) return true;
  }
  return false;
}

// Takes `key=value`, YAML's `key: value` and Yarn's `key "value"`. An npm key may start with a registry's
// URL.
bool holds_token(std::string_view line) {
  const std::string lower = to_lower(trim(line));
  if (lower.starts_with('#') || lower.starts_with(';'))
    return contains_any(lower, "_auth authident token passw secret npm_ ghp_ glpat-");
  const auto end = std::min(lower.find_first_of("= \t"), lower.size());
  std::string_view key = std::string_view(lower).substr(0, end);
  key = key.substr(0, key.find_last_not_of(":\"'") + 1);
  key.remove_prefix(key.rfind(':') + 1);
  std::string_view value = std::string_view(lower).substr(end);
  value.remove_prefix(std::min(value.find_first_not_of("= \t\"'"), value.size()));
  value = value.substr(0, value.find_last_not_of("\"'") + 1);
  const bool is_variable = value.starts_with("${") && value.find_first_of("}:-") == value.size() - 1;
  return !is_variable && (contains_any(key, "_auth authident token passw secret apikey api_key") ||
                          is_one_of(key, {"key", "otp"}) || contains_any(value, "authtoken authident"));
}

// Calls `rewrite` for each line, which it gets with its ending.
template <typename Rewrite>
std::string rewrite_lines(std::string_view text, Rewrite rewrite) {
  std::string result;
  while (!text.empty()) {
    const auto line = text.substr(0, std::min(text.find_first_of("\r\n"), text.size() - 1) + 1);
    result += rewrite(line);
    text.remove_prefix(line.size());
  }
  return result;
}

}  // namespace

bool is_credential_name(std::string_view folder_name, std::string_view name, bool is_folder) {
  const std::string lower = to_lower(name);
  return is_one_of(lower, {".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store"}) ||
         (folder_name.starts_with('.') && is_tool_login(to_lower(folder_name), lower)) ||
         (!is_folder && is_credential_file(lower));
}

bool is_private_key(std::string_view name, std::string_view start) {
  start = start.substr(0, key_search_bytes);
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  start = trim(start);
  if (start.starts_with("PuTTY-User-Key-File-") || start.starts_with("AGE-SECRET-KEY-")) return true;
  if (start.starts_with("# created:")) return start.find("\nAGE-SECRET-KEY-") != std::string_view::npos;
  // A bundle has its certificates first, OpenSSL describes what it prints, and a cloud service account's key
  // is a field of its JSON.
  const Words leads{"-----BEGIN ",      "Bag Attributes",       "Key Attributes", "Private-Key:",
                    "RSA Private-Key:", "ED25519 Private-Key:", "Certificate:",   "subject="};
  const bool may_embed = std::ranges::any_of(leads, [&](auto lead) { return start.starts_with(lead); }) ||
                         ends_in(name, {".pem", ".key"}) ||
                         (start.starts_with('{') && start.find("\"private_key\"") != std::string_view::npos);
  return may_embed && has_key_label(start);
}

bool may_hold_tokens(std::string_view name) {
  return is_one_of(to_lower(name), {".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf"});
}

std::string without_tokens(std::string_view settings) {
  // A file with NULs may be UTF-16, in which no token would be recognised, so it is decoded first.
  const std::string text =
      settings.find('\0') == std::string_view::npos ? std::string(settings) : decode_text_file(settings);
  return rewrite_lines(text, [](std::string_view line) {
    const bool has_mark = line.starts_with("\xEF\xBB\xBF");
    if (holds_token(line.substr(has_mark ? 3 : 0))) return std::string();
    return without_url_secrets(line, line.starts_with('#'));
  });
}

std::string without_url_secrets(std::string_view line, bool keep_queries) {
  std::string clean;
  std::string_view rest = line;
  for (auto at = rest.find("://"); at != std::string::npos; at = rest.find("://")) {
    const bool is_ssh = rest.substr(0, at).ends_with("ssh");
    clean += rest.substr(0, at + 3);
    rest.remove_prefix(at + 3);
    const auto authority = rest.substr(0, rest.find_first_of("/ \t\r\n"));
    const auto user = authority.substr(0, authority.rfind('@') + 1);
    if (is_ssh && user.find(':') == std::string::npos) clean += user;
    rest.remove_prefix(user.size());
    if (keep_queries) continue;
    // One URL may follow another with no space between, so this one is taken to end at the next.
    const auto url = rest.substr(0, rest.find("://"));
    const auto query = url.find_first_of("? \t\r\n");
    if (query == std::string::npos || url[query] != '?') continue;
    clean += url.substr(0, query);
    rest.remove_prefix(std::min(rest.find_first_of(" \t\r\n\"'", query), rest.size()));
  }
  return clean.append(rest);
}

std::string log_without_secrets(std::string_view log) {
  return rewrite_lines(log, [](std::string_view line) {
    // A commit's subject is in the history anyway, and often has a link with a harmless query.
    return without_url_secrets(line, line.find("\tcommit") != std::string::npos);
  });
}

bool contains_any(std::string_view text, std::string_view words) {
  return std::ranges::any_of(split(words, ' '),
                             [&](auto word) { return text.find(word) != std::string::npos; });
}

}  // namespace mayfly::workspace
