#include "sandbox/workspace/credentials.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"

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
                          ".npmrc",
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
  // A bundle has its certificates first, and a cloud service account's key is a field of its JSON.
  const bool may_embed = start.starts_with("-----BEGIN ") || ends_in(name, {".pem", ".key"}) ||
                         (start.starts_with('{') && start.find("\"private_key\"") != std::string_view::npos);
  return may_embed && has_key_label(start);
}

}  // namespace mayfly::workspace
