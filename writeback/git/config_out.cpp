#include "writeback/git/config_out.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "workspace/git/names.h"
#include "workspace/pack/credentials.h"

namespace mayfly::writeback {
namespace {

using Key = std::tuple<std::string, std::string, std::string>;
using ByKey = std::map<Key, GitConfig>;

ByKey by_key(const GitConfig& config) {
  ByKey settings;
  for (const GitSetting& setting : config)
    settings[{setting.section, setting.subsection, setting.key}].push_back(setting);
  return settings;
}

bool is_web_url(std::string_view url) {
  return (url.starts_with("https://") || url.starts_with("http://")) && is_plain_word(url, "-_./:~%+");
}

class Rules {
 public:
  Rules(const GitConfig* host, const GitConfig& now) : is_new_(host == nullptr) {
    for (const GitSetting& setting : is_new_ ? GitConfig() : *host) {
      if (setting.is("remote", "url")) hosts_remotes_.insert(setting.subsection);
    }
    remotes_ = hosts_remotes_;
    for (const GitSetting& setting : now) {
      if (setting.is("remote", "url") && is_remote_name(setting.subsection) &&
          is_web_url(without_url_secrets(setting.value))) {
        remotes_.insert(setting.subsection);
      }
    }
  }

  bool may_set(const GitSetting& setting) const {
    const auto& [section, subsection, key, value] = setting;
    if (subsection.empty()) return is_format(setting);
    if (section == "branch") return is_ref_name("refs/heads/" + subsection) && is_tracking(key, value);
    if (section != "remote" || !is_remote_name(subsection)) return false;
    // A partial clone is unsound without these, even if its remote's URL stays behind.
    if (key == "promisor") return value == "true";
    if (key == "partialclonefilter") return is_plain_word(value, ":=+");
    // A new URL for a remote of the host's would send the caller's next push to whoever the task chose.
    if (key == "url") return is_web_url(value) && !hosts_remotes_.contains(subsection);
    return key == "fetch" && remotes_.contains(subsection) && is_refspec(value);
  }

  static bool may_unset(const GitSetting& setting) {
    return setting.section == "branch" && !setting.subsection.empty() &&
           among(setting.key, "remote merge rebase");
  }

 private:
  static bool is_remote_name(const std::string& name) {
    return is_plain_word(name, "-_.") && !name.starts_with('.');
  }

  bool is_format(const GitSetting& setting) const {
    if (!is_plain_word(setting.value, "")) return false;
    if (setting.is("extensions", "partialclone")) return true;
    if (setting.is("core", "repositoryformatversion"))
      return setting.value == "1" || (is_new_ && setting.value == "0");
    if (setting.is("extensions", "objectformat")) return is_new_ && among(setting.value, "sha1 sha256");
    return is_new_ && setting.section == "core" &&
           among(setting.key, "filemode bare logallrefupdates symlinks ignorecase") &&
           among(setting.value, "true false");
  }

  // Git takes an unknown remote's name for a folder's path, so a guest could make the caller's next pull or
  // push use a repository that it planted. Only known remotes, "." and web URLs pass.
  bool is_tracking(const std::string& key, const std::string& value) const {
    if (key == "remote") return value == "." || remotes_.contains(value) || is_web_url(value);
    return key == "merge" ? is_ref_name(value) : key == "rebase" && among(value, "true false merges");
  }

  // The caller's next fetch must not be made to overwrite the caller's own branches.
  bool is_refspec(std::string_view value) const {
    const auto into = value.substr(value.find(':') + 1);
    return is_plain_word(value, "-_./:+*@") && value.find("..") == std::string::npos &&
           (into.starts_with("refs/remotes/") || (is_new_ && !is_replacement_ref(into)));
  }

  bool is_new_;
  std::set<std::string> hosts_remotes_;
  std::set<std::string> remotes_;
};

// git-lfs notes these by itself whenever it runs, on the host as well.
bool is_bookkeeping(const GitSetting& setting) {
  return setting.section == "lfs" && among(setting.key, "repositoryformatversion access locksverify");
}

}  // namespace

ConfigEdit returning_config(const GitConfig* host, const GitConfig& was, const GitConfig& now) {
  const Rules rules(host, now);
  const ByKey before = by_key(was);
  const ByKey after = by_key(now);
  const ByKey on_host = by_key(host != nullptr ? *host : GitConfig());
  ConfigEdit edit;
  for (const auto& [key, settings] : before) {
    if (after.contains(key)) continue;
    if (!Rules::may_unset(settings.front())) {
      edit.withholds = true;
    } else if (on_host.contains(key)) {
      edit.unset.push_back(settings.front());
    }
  }
  for (const auto& [key, settings] : after) {
    const bool changed = !before.contains(key) || before.at(key) != settings;
    if ((host != nullptr && !changed) || is_bookkeeping(settings.front())) continue;
    GitConfig clean = settings;
    for (GitSetting& setting : clean) setting.value = without_url_secrets(setting.value);
    if (on_host.contains(key) && on_host.at(key) == clean) continue;
    const bool allowed =
        std::ranges::all_of(clean, [&](const GitSetting& one) { return rules.may_set(one); });
    edit.withholds |= changed && !allowed;
    if (!allowed) continue;
    if (on_host.contains(key)) edit.unset.push_back(clean.front());
    edit.added.insert(edit.added.end(), clean.begin(), clean.end());
  }
  return edit;
}

bool is_partial_clone(const GitConfig& config) {
  return std::ranges::any_of(config, [](const GitSetting& setting) {
    return setting.is("extensions", "partialclone") ||
           (setting.is("remote", "promisor") && setting.value == "true");
  });
}

}  // namespace mayfly::writeback
