#include "workspace/review/provenance.h"

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/store/formats.h"
#include "lib/store/store.h"

namespace mayfly::workspace {
namespace {

constexpr std::size_t name_length = 32;

std::string all_records(const Home& home) { return home.data + "/provenance"; }

std::string records_of(const Home& home, const std::string& folder) {
  return join_path(all_records(home), sha256(resolve_on_host("/", folder)).substr(0, name_length));
}

std::string record_path(const Home& home, const Provenance& provenance) {
  return join_path(records_of(home, provenance.folder), sha256(provenance.guest).substr(0, name_length));
}

Result<std::vector<Provenance>> read_records(const std::string& records) {
  std::vector<Provenance> found;
  if (!exists(records)) return found;
  const auto names = TRY(list_directory(records));
  for (const auto& name : names) {
    if (name.size() == name_length)
      found.push_back(TRY(stored::read<Provenance>(stored::provenance, join_path(records, name))));
  }
  return found;
}

// A repository's refs build on its HEAD and packed-refs, so a change to it is checked against those too.
Versions with_git_heads(Versions bases, const std::set<std::string>& git_dirs, const Agreement& agreement) {
  if (agreement.manifest == nullptr || git_dirs.empty()) return bases;
  const Baseline baseline(*agreement.manifest, agreement.progress);
  for (const auto& git_dir : git_dirs) {
    for (const char* name : {"HEAD", "packed-refs"}) {
      const Node* known = baseline.find(join_path(git_dir, name));
      bases.try_emplace(join_path(git_dir, name), known == nullptr ? std::nullopt : std::optional(*known));
    }
  }
  return bases;
}

Versions bases_of(const Changes& changes, const Agreement& agreement, bool (*takes)(Reason)) {
  Versions bases;
  std::set<std::string> git_dirs;
  for (const auto& [path, change] : changes) {
    if (change.incidental || !takes(change.held)) continue;
    bases.emplace(path, change.before);
    if (change.git_dir) git_dirs.insert(*change.git_dir);
  }
  return with_git_heads(std::move(bases), git_dirs, agreement);
}

}  // namespace

void Provenance::describe(const Mount& mount) {
  host = mount.host;
  guest = mount.guest;
  single_file = mount.single_file;
  included = mount.included;
  linked_git = mount.linked_git;
}

Mount Provenance::mount() const {
  return {.host = host,
          .guest = guest,
          .writable = true,
          .single_file = single_file,
          .included = included,
          .linked_git = linked_git};
}

Result<std::vector<Provenance>> read_provenance(const Home& home, const std::string& folder) {
  return read_records(records_of(home, folder));
}

Result<> write_provenance(const Home& home, const Provenance& provenance) {
  const std::string path = record_path(home, provenance);
  TRY(make_directories(parent_path(path)));
  return stored::replace(stored::provenance, path, provenance);
}

Result<> forget_provenance(const Home& home, const std::string& folder) {
  return remove_tree(records_of(home, folder));
}

std::uint64_t trim_provenance(const Home& home) {
  std::uint64_t freed = 0;
  for (const auto& name : names_in(all_records(home))) {
    const std::string path = join_path(all_records(home), name);
    const auto records = read_records(path);
    if (!records || records->empty() || exists(records->front().folder)) continue;
    const std::uint64_t size = space_used(path);
    if (remove_tree(path)) freed += size;
  }
  return freed;
}

NewBases bases_for_review(const Changes& changes, const Agreement& agreement) {
  NewBases bases{.unless_known =
                     bases_of(changes, agreement, [](Reason held) { return held == Reason::none; })};
  for (const auto& [path, node] : agreement.progress.brought) {
    if (bases.unless_known.contains(path)) bases.certain.emplace(path, node);
  }
  return bases;
}

NewBases bases_for_kept(const Changes& changes, const Agreement& agreement) {
  return {.certain = bases_of(changes, agreement, is_unapplied)};
}

Result<> add_provenance(const Home& home, const std::string& folder, Provenance facts, NewBases bases) {
  if (bases.certain.empty() && bases.unless_known.empty()) return {};
  facts.folder = folder;
  const std::string path = record_path(home, facts);
  Provenance record = exists(path) ? TRY(stored::read<Provenance>(stored::provenance, path)) : facts;
  record.protected_paths.merge(facts.protected_paths);
  // A write-back that is not doubted has replaced whatever was.
  record.is_doubted = facts.is_doubted;
  bases.certain.merge(record.bases);
  bases.certain.merge(bases.unless_known);
  record.bases = std::move(bases.certain);
  return write_provenance(home, record);
}

}  // namespace mayfly::workspace
