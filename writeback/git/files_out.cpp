#include "writeback/git/files_out.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lib/base/text.h"
#include "workspace/pack/credentials.h"
#include "workspace/paths.h"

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

class ConfigRules {
 public:
  ConfigRules(const GitConfig* host, const GitConfig& now) : is_new_(host == nullptr) {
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

constexpr std::uint32_t symlink_mode = 0120000;

// Git checks a path when it adds it, not when it reads it. So `git checkout .` would write a forged
// entry for .git/hooks/pre-commit or ../x to just that place.
bool is_sound(const IndexEntry& entry) {
  const auto is_bad = [](std::string_view name) {
    return name.empty() || name == "." || name == ".." || fold_name(name) == ".git";
  };
  if (std::ranges::any_of(split(entry.path, '/'), is_bad)) return false;
  if (entry.mode == symlink_mode) return fold_name(name_of(entry.path)) != ".gitmodules";
  return entry.mode == 0100644 || entry.mode == 0100755 || entry.is_submodule();
}

// Any other name makes git run the program git-merge-NAME, which may be a path into the work tree.
constexpr std::string_view built_in_strategies = "ort recursive resolve octopus ours subtree";

// git-rebase(1), less `exec`.
constexpr std::string_view plan_commands =
    "pick p reword r edit e squash s fixup f drop d break b label l reset t merge m update-ref u revert noop";

bool is_comment(std::string_view line) { return trim(line).empty() || trim(line).starts_with('#'); }

bool is_id_line(std::string_view line) { return is_object_id(line.substr(0, line.find('\t'))); }

std::string harmless_plan(std::string_view text, std::string_view on_host) {
  const auto listed = split_lines(on_host);
  const std::set<std::string_view> hosts_lines(listed.begin(), listed.end());
  std::string plan;
  bool whole = true;
  for (const auto line : split_lines(text)) {
    const auto command = trim(line).substr(0, trim(line).find_first_of(" \t"));
    const bool passes = is_comment(line) || among(command, plan_commands) || hosts_lines.contains(line);
    if (passes) plan.append(line).append("\n");
    whole = whole && passes;
  }
  return whole ? std::string(text) : plan;
}

bool is_harmless_option(const GitSetting& setting) {
  if (setting.section != "options" || !setting.subsection.empty()) return false;
  if (setting.key == "strategy") return among(setting.value, built_in_strategies);
  return is_plain_word(setting.value, "-=") &&
         among(
             setting.key,
             "no-commit edit allow-empty allow-empty-message keep-redundant-commits drop-redundant-commits "
             "signoff record-origin allow-ff mainline strategy-option allow-rerere-auto default-msg-cleanup");
}

std::string harmless_options(std::string_view text) {
  GitConfig options = parse_git_config(text);
  std::erase_if(options, [](const GitSetting& setting) { return !is_harmless_option(setting); });
  return format_git_config(options);
}

// Such as `--theirs`, quoted. They are only ever given to a built-in strategy.
bool are_harmless_strategy_options(std::string_view text) {
  return is_plain_word(" " + std::string(trim(text)), "-= \"'");
}

}  // namespace

ConfigEdit returning_config(const GitConfig* host, const GitConfig& was, const GitConfig& now) {
  const ConfigRules rules(host, now);
  const ByKey before = by_key(was);
  const ByKey after = by_key(now);
  const ByKey on_host = by_key(host != nullptr ? *host : GitConfig());
  ConfigEdit edit;
  for (const auto& [key, settings] : before) {
    if (after.contains(key)) continue;
    if (!ConfigRules::may_unset(settings.front())) {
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

std::optional<GitIndex> index_for_host(GitIndex guest, const HostIndex& host) {
  const IndexEntry* previous = nullptr;
  for (IndexEntry& entry : guest.entries) {
    if (previous != nullptr && std::tie(previous->path, previous->stage) >= std::tie(entry.path, entry.stage))
      return std::nullopt;
    previous = &entry;
    const IndexEntry* known = host.index.find(entry.path, entry.stage);
    const bool same = known != nullptr && known->stages_the_same(entry);
    if (!same && !is_sound(entry)) return std::nullopt;
    entry.assume_unchanged = known != nullptr && known->assume_unchanged;
    // In a sparse checkout, git itself clears this flag from any file that it finds in the work tree.
    entry.skip_worktree = known != nullptr ? known->skip_worktree : entry.skip_worktree && host.is_sparse;
    // Git trusts a cached file time only if it is older than the index itself. The index is about to get a
    // new time, so times that git distrusts now are cleared, or it would start to trust them.
    entry.seen = same && known->seen.mtime < host.written_at ? known->seen : IndexEntry::Seen();
  }
  // Unless it is marked, the host's git makes it sparse as it reads it. Git 2.39 garbles an index in that
  // step if the index has an entry from `git add -N`.
  guest.is_sparse = host.index.is_sparse;
  // A forged cache of trees would make the next commit differ from what is staged.
  guest.extensions.clear();
  return guest;
}

std::optional<std::string> ref_target(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  if (is_object_id(text)) return std::string(text);
  const bool is_symbolic =
      text.starts_with("ref: ") && is_ref_name(text.substr(5)) && !is_replacement_ref(text.substr(5));
  return is_symbolic ? std::optional<std::string>("") : std::nullopt;
}

std::string PackedRefs::format() const {
  std::string text = header;
  for (const auto& [name, line] : lines) text += line;
  return text;
}

std::set<std::string> PackedRefs::ids() const {
  std::set<std::string> all;
  for (const auto& [name, line] : lines) all.insert(line.substr(0, line.find(' ')));
  return all;
}

std::optional<PackedRefs> parse_packed_refs(std::string_view text) {
  PackedRefs refs;
  std::string* last = nullptr;
  for (const auto line : split_lines(text)) {
    const auto id = line.substr(0, line.find(' '));
    if (line.data() == text.data() && line.starts_with("# pack-refs with:")) {
      refs.header.append(line).append("\n");
    } else if (last != nullptr && line.starts_with('^') && is_object_id(line.substr(1))) {
      std::exchange(last, nullptr)->append(line).append("\n");
    } else if (is_object_id(id) && id != line && is_ref_name(line.substr(id.size() + 1))) {
      last = &refs.lines[std::string(line.substr(id.size() + 1))];
      last->assign(line).append("\n");
    } else {
      return std::nullopt;
    }
  }
  return refs;
}

std::optional<std::string> harmless_form(GitPart part, std::string_view text, std::string_view on_host) {
  const auto only_if = [&](bool passes) { return passes ? std::optional<std::string>(text) : std::nullopt; };
  if (text == on_host) return std::string(text);
  switch (part) {
    // Git writes through a symbolic ORIG_HEAD, to whichever ref the guest named.
    case GitPart::id_list: return only_if(std::ranges::all_of(split_lines(text), is_id_line));
    case GitPart::plan: return harmless_plan(text, on_host);
    case GitPart::strategy:
      return only_if(among(text.substr(0, text.size() - text.ends_with('\n')), built_in_strategies));
    case GitPart::strategy_options: return only_if(are_harmless_strategy_options(text));
    case GitPart::sequencer_options: return harmless_options(text);
    // With --unsafe-paths among these, `git am --continue` would write wherever the next patch says.
    case GitPart::apply_options: return std::string(trim(text).empty() ? text : "\n");
    default: return std::nullopt;
  }
}

bool has_only_comments(std::string_view text) { return std::ranges::all_of(split_lines(text), is_comment); }

}  // namespace mayfly::writeback
