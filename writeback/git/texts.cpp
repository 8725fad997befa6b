#include "writeback/git/texts.h"

#include <algorithm>
#include <utility>

#include "lib/base/text.h"
#include "workspace/git/config.h"

namespace mayfly::writeback {
namespace {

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
