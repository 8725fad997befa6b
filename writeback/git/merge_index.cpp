#include "writeback/git/merge_index.h"

#include "lib/base/text.h"
#include "writeback/merge_text.h"

namespace mayfly::writeback {
namespace {

// A path has several entries while it is unmerged.
using Entries = std::vector<IndexEntry>;

struct PathVersions {
  Entries base, host, guest;
};

bool stage_the_same(const Entries& one, const Entries& other) {
  return std::ranges::equal(one, other, [](const IndexEntry& left, const IndexEntry& right) {
    return left.stage == right.stage && left.stages_the_same(right);
  });
}

// Empty unless all three are plain files whose edits can be merged.
Result<std::optional<IndexEntry>> merge_blobs(ScratchRepository& scratch, const PathVersions& versions) {
  std::vector<std::string> texts;
  for (const Entries* side : {&versions.base, &versions.host, &versions.guest}) {
    if (side->size() != 1 || side->front().stage != 0 || !S_ISREG(side->front().mode)) return std::nullopt;
    auto blob = TRY(scratch.git({"cat-file", "blob", to_hex(side->front().id)}));
    if (!blob.ok) return std::nullopt;
    texts.push_back(std::move(blob.text));
  }
  const auto text = merge_text(scratch, texts[0], texts[1], texts[2]);
  if (!text) return std::nullopt;
  const auto written = TRY(scratch.git({"hash-object", "-w", "--stdin"}, *text));
  if (!written.ok) return fail("git cannot store a merged file: {}", written.text);
  return IndexEntry{.path = versions.host[0].path,
                    .mode = merge_modes(versions.base[0].mode, versions.host[0].mode, versions.guest[0].mode),
                    .id = from_hex(trim(written.text)).value_or("")};
}

bool has_file_above_another(const GitIndex& index) {
  return std::ranges::any_of(index.entries, [&](const IndexEntry& entry) {
    std::string_view above = folder_of(entry.path);
    while (!above.empty() && index.find(above) == nullptr) above = folder_of(above);
    return entry.stage == 0 && !above.empty();
  });
}

}  // namespace

Result<std::optional<MergedIndex>> merge_indexes(ScratchRepository& scratch, const IndexVersions& versions) {
  std::map<std::string_view, PathVersions> paths;
  for (const IndexEntry& entry : versions.base.entries) paths[entry.path].base.push_back(entry);
  for (const IndexEntry& entry : versions.host.entries) paths[entry.path].host.push_back(entry);
  for (const IndexEntry& entry : versions.guest.entries) paths[entry.path].guest.push_back(entry);
  MergedIndex merged{.index = {.hash_bytes = versions.guest.hash_bytes}};
  Entries& entries = merged.index.entries;
  const auto take = [&](const Entries& side) { entries.insert(entries.end(), side.begin(), side.end()); };
  for (const auto& [path, one] : paths) {
    if (stage_the_same(one.guest, one.base) || stage_the_same(one.guest, one.host)) {
      take(one.host);
    } else if (stage_the_same(one.host, one.base)) {
      take(one.guest);
    } else if (const auto entry = TRY(merge_blobs(scratch, one))) {
      take({*entry});
      merged.new_blobs.push_back(to_hex(entry->id));
    } else {
      take(versions.guest_wins ? one.guest : one.host);
      merged.collided.emplace_back(path);
    }
  }
  if (has_file_above_another(merged.index)) return std::nullopt;
  return merged;
}

Result<std::optional<GitIndex>> index_of_commit(ScratchRepository& scratch, const std::string& commit) {
  if (!TRY(scratch.git({"read-tree", commit})).ok) return std::nullopt;
  return parse_git_index(TRY(read_file(scratch.path() + "/index", max_git_index_bytes)));
}

}  // namespace mayfly::writeback
