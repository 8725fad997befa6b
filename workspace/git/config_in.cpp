#include "workspace/git/config_in.h"

#include <algorithm>
#include <map>
#include <set>

#include "lib/base/text.h"
#include "workspace/git/names.h"
#include "workspace/pack/credentials.h"

namespace mayfly::workspace {
namespace {

bool is_filter_command(const GitSetting& setting) {
  return setting.section == "filter" && among(setting.key, "clean smudge process");
}

// An encrypting filter may have its password on its command line.
bool has_password(const GitSetting& setting) {
  return is_filter_command(setting) && (contains_any(to_lower(setting.value), "pass: -pass token= secret=") ||
                                        to_lower(setting.value).find(" -k ") != std::string::npos);
}

bool is_credential(const GitSetting& setting) {
  return among(setting.section, "credential sendemail imap") ||
         contains_any(setting.key,
                      "token passw secret apikey extraheader cookie askpass sshcommand sslkey") ||
         setting.is("http", "sslcert");
}

// A split or sparse index could not be checked on its way back, and lfs.storage is a folder of the host's.
bool suits_guest(const GitSetting& setting) {
  return among(setting.section,
               "core extensions remote branch submodule user author committer pull push fetch merge rebase "
               "diff apply am index init commit tag status log blame color gc pack feature filter lfs i18n "
               "rerere worktree advice notes trailer mailinfo") &&
         !among(setting.key,
                "gpgsign forcesignannotated signingkey fsmonitor proxy gitproxy splitindex sparse storage");
}

GitSetting without_secrets(GitSetting setting) {
  setting.subsection = without_url_secrets(setting.subsection);
  if (!is_filter_command(setting)) {
    setting.value = without_url_secrets(setting.value);
  } else if (has_password(setting) || without_url_secrets(setting.value) != setting.value) {
    setting.value = "echo 'mayfly: this filter has a password in it, so it was withheld' >&2; false";
  }
  return setting;
}

// A pipeline's status is that of its last program, so a missing first one would yield an empty file.
std::string failing_as_a_whole(std::string command) {
  for (auto at = command.find("%f"); at != std::string::npos; at = command.find("%f", at))
    command.replace(at, 2, "\"$1\"");
  return "bash -o pipefail -c " + shell_quote(command) + " - %f";
}

}  // namespace

bool has_credentials(const GitConfig& config) {
  return std::ranges::any_of(config, [](const GitSetting& setting) {
    return is_credential(setting) || without_secrets(setting) != setting;
  });
}

GitConfig without_credentials(const GitConfig& config) {
  GitConfig guest;
  for (const GitSetting& setting : config) {
    if (!is_credential(setting) && suits_guest(setting)) guest.push_back(without_secrets(setting));
  }
  return guest;
}

bool decides_commits(const GitSetting& setting) {
  const auto& [section, subsection, key, value] = setting;
  if (section == "core") {
    return among(key,
                 "autocrlf eol safecrlf checkroundtripencoding filemode symlinks ignorecase "
                 "precomposeunicode whitespace commentchar attributesfile excludesfile hookspath");
  }
  if (section == "diff") return among(key, "algorithm renames renamelimit ignoresubmodules");
  if (section == "commit") return key == "cleanup";
  return among(section, "user author committer filter lfs i18n merge rebase pull apply am mailinfo trailer");
}

void make_filters_strict(GitConfig& config) {
  std::map<std::string, std::map<std::string, std::string>> filters;
  for (GitSetting& setting : config) {
    if (!is_filter_command(setting)) continue;
    if (setting.key != "process" && setting.value.find('|') != std::string::npos)
      setting.value = failing_as_a_whole(setting.value);
    filters[setting.subsection][setting.key] = setting.value;
  }
  for (auto& [name, commands] : filters) {
    // An empty `process` turns the other two off as well.
    if (commands.contains("process") && commands["process"].empty()) continue;
    // A required filter must work both ways.
    for (const char* key : {"clean", "smudge"}) {
      if (commands[key].empty()) config.push_back({"filter", name, key, "cat"});
    }
    config.push_back({"filter", name, "required", "true"});
  }
}

GitConfig without_overruled(GitConfig config) {
  std::set<std::pair<std::string, std::string>> later;
  std::ranges::reverse(config);
  std::erase_if(config, [&](const GitSetting& one) {
    const bool has_one_value =
        one.subsection.empty() && among(one.section, "user author committer core commit pull rebase");
    return has_one_value && !later.emplace(one.section, one.key).second;
  });
  std::ranges::reverse(config);
  return config;
}

void match_hosts_lfs(GitConfig& config) {
  const auto sets_up_lfs = [](const GitSetting& one) {
    return is_filter_command(one) && one.subsection == "lfs";
  };
  if (std::ranges::any_of(config, sets_up_lfs)) return;
  for (const char* key : {"clean", "smudge", "process"}) config.push_back({"filter", "lfs", key, ""});
  config.push_back({"filter", "lfs", "required", "false"});
}

}  // namespace mayfly::workspace
