#include "rootfs/dockerfile/ignore.h"

#include <fnmatch.h>

#include <set>

#include "base/text.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs::dockerfile {
namespace {

constexpr std::string_view any_folders = "**";

// The places in the pattern that the path can lead to. Its end is among them if a folder above led there.
std::set<std::size_t> follow(const Words& pattern, std::string_view path) {
  std::set<std::size_t> places{0};
  for (const auto name : split(path, '/')) {
    std::set<std::size_t> next;
    for (const std::size_t place : places) {
      if (place == pattern.size()) return {place};
      if (pattern[place] != any_folders) {
        if (name_fits(pattern[place], name)) next.insert(place + 1);
        continue;
      }
      // It may stand for no folder, except at the end, where it means what is inside.
      if (place + 1 < pattern.size()) places.insert(place + 1);
      next.insert(place + 1 < pattern.size() ? place : place + 1);
    }
    places = std::move(next);
  }
  return places;
}

}  // namespace

bool name_fits(const std::string& pattern, std::string_view name) {
  return ::fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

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
    rules_.push_back(std::move(rule));
  }
}

IgnoreRules::Verdict IgnoreRules::judge(std::string_view path) const {
  Verdict verdict;
  for (const Rule& rule : rules_) {
    const auto places = follow(rule.names, path);
    if (places.contains(rule.names.size())) {
      verdict = {.is_ignored = !rule.is_exception};
    } else if (rule.is_exception && !places.empty()) {
      verdict.may_hold_exceptions = true;
    }
  }
  return verdict;
}

}  // namespace mayfly::rootfs::dockerfile
