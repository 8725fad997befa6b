#include "rootfs/dockerfile/ignore.h"

#include "lib/base/glob.h"
#include "lib/base/text.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs::dockerfile {
namespace {

constexpr std::string_view any_folders = "**";

// Stops at a folder that matches, since a rule for a folder holds for all that is in it.
GlobWalk walk(const Words& pattern, std::string_view path) {
  GlobWalk walked(pattern, glob_fits);
  for (const auto name : split(path, '/')) {
    walked.step(name);
    if (walked.is_match()) break;
  }
  return walked;
}

}  // namespace

IgnoreRules::IgnoreRules(std::string_view bytes) {
  const std::string text = decode_text_file(bytes);
  for (const auto line : split_lines(text)) {
    Rule rule{.is_exception = trim(line).starts_with('!')};
    const std::string pattern = clean_path(trim(trim(line).substr(rule.is_exception ? 1 : 0)));
    if (line.starts_with('#') || pattern.empty()) continue;
    for (const auto name : split(pattern, '/')) {
      if (name.starts_with(any_folders) && name != any_folders) rule.names.emplace_back(any_folders);
      rule.names.emplace_back(name);
    }
    // At the end it means what is inside a folder, and not the folder itself.
    if (rule.names.back() == any_folders) rule.names.back() = "*";
    rules_.push_back(std::move(rule));
  }
}

IgnoreRules::Verdict IgnoreRules::judge(std::string_view path) const {
  Verdict verdict;
  for (const Rule& rule : rules_) {
    const GlobWalk walked = walk(rule.names, path);
    if (walked.is_match()) {
      verdict = {.is_ignored = !rule.is_exception};
    } else if (rule.is_exception && walked.may_go_on()) {
      verdict.may_hold_exceptions = true;
    }
  }
  return verdict;
}

}  // namespace mayfly::rootfs::dockerfile
