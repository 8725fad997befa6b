#include "workspace/review/folder_plan.h"

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/state.h"

namespace mayfly::workspace {
namespace {

// Every deleted path of a write-back fits, even with each byte escaped.
constexpr std::size_t max_deletions_bytes = 512 * MiB;

constexpr const char* name_the_source = "name its source as the run did, with -v HOST:GUEST";

// The mounts that the caller or a log names are checked as a run's are, but none is created.
Result<std::vector<Mount>> check_mounts(std::vector<MountSpec> asked, const std::vector<std::string>& include,
                                        const Home& home) {
  for (MountSpec& mount : asked) {
    if (const auto found = real_path(mount.host); !found)
      return with_hint(Failure(found.error()), name_the_source);
    mount.writable = true;
  }
  return plan_mounts({.mounts = std::move(asked), .include = include}, home);
}

// A log has hashes but no modes, so it cannot give a whole base. Each hash is listed as an accepted version.
Provenance provenance_from(const RecalledRun& run, const Mount& mount) {
  Provenance found{.sandbox = run.sandbox.empty() ? "apply" : run.sandbox, .log = run.log};
  for (const auto& [in_guest, hash] : run.hashes) {
    const auto inside = path_under(in_guest, mount.guest);
    if (!inside) continue;
    const std::string path(mount.single_file ? name_of(mount.host) : *inside);
    found.bases[path] = Node{.mode = 0644};
    found.accepted.emplace(path, hash);
  }
  return found;
}

class FolderPlanner {
 public:
  FolderPlanner(const Home& home, const FolderRequest& request) : home_(home), request_(request) {}

  Result<FolderPlan> run() {
    TRY(open_folder());
    TRY(find_sources());
    FolderPlan plan{PatchPaths(mounts_), {deletions_, request_.overwrites}};
    const std::vector<std::string> asked = TRY(find_asked(plan.paths));
    plan.notes = let_sources_settle(home_, mounts_);
    if (!mounts_.empty()) TRY(add_shares(plan, asked));
    append(plan.notes, notes_);
    return plan;
  }

 private:
  Result<> open_folder() {
    folder_ = TRY(real_path(request_.folder));
    root_ = TRY(open_file(folder_, O_RDONLY | O_DIRECTORY));
    if (folder_.ends_with(withheld_suffix) && parent_path(folder_) == real_path(home_.data + "/kept")) {
      return with_hint(
          fail("{} holds what was withheld, in a form that is only for reading", request_.folder),
          "copy a file from it by hand, or run the task again with --include");
    }
    auto listed = read_beneath(root_.get(), deletions_file, max_deletions_bytes);
    if (!listed && listed.error().errnum != ENOENT) return in_context(request_.folder, listed.error());
    deletions_ = std::move(listed).value_or("");
    const std::string text = decode_text_file(deletions_);
    for (const auto line : split_lines(text)) deleted_.emplace(line);
    return {};
  }

  Result<> find_sources() {
    const std::vector<Provenance> records = TRY(read_provenance(home_, folder_));
    const RecalledRun run = records.empty() && request_.recall ? request_.recall(folder_) : RecalledRun();
    if (request_.mounts.empty() && !records.empty()) {
      for (const Provenance& record : records) TRY(add_recorded(record, records));
      return {};
    }
    mounts_ =
        TRY(check_mounts(request_.mounts.empty() ? run.mounts : request_.mounts, request_.include, home_));
    for (const Mount& mount : mounts_) {
      const auto record = std::ranges::find(records, mount.guest, &Provenance::guest);
      provenance_.push_back(record != records.end() ? *record : provenance_from(run, mount));
      provenance_.back().folder = folder_;
      if (request_.mounts.empty() && has(mount.guest))
        notes_.push_back(fmt::format("going by the log of the sandbox {}, {} is {}", run.sandbox, mount.guest,
                                     mount.host));
    }
    const auto is_there = [&](const Mount& mount) { return has(mount.guest); };
    if (std::ranges::any_of(mounts_, is_there) || TRY(list_directory(".", root_.get())).empty()) return {};
    if (request_.mounts.empty())
      return with_hint(fail("there is no record of where the changes in {} belong", request_.folder),
                       name_the_source);
    return fail("{} has no changes to {}", request_.folder, request_.mounts.front().guest);
  }

  Result<> add_recorded(const Provenance& record, const std::vector<Provenance>& all) {
    Mount mount = record.mount();
    // A symlink that has taken its place could lead anywhere.
    if (real_path(mount.root()) != mount.root())
      return with_hint(fail("cannot find {}, where the changes to {} belong", mount.host, mount.guest),
                       name_the_source);
    for (const Provenance& other : all) {
      if (const auto inside = path_under(other.guest, mount.guest); inside && !inside->empty())
        mount.nested.push_back({std::string(*inside), other.single_file});
    }
    for (const auto& state : {home_.data, home_.cache, home_.run}) {
      if (const auto inside = path_under(state, mount.host)) mount.state.emplace_back(*inside);
    }
    mounts_.push_back(std::move(mount));
    provenance_.push_back(record);
    return {};
  }

  // Whether the folder has an entry or a deletion at this guest path, or beneath it.
  bool has(const std::string& in_guest) const {
    const std::string line = printable(in_guest);
    const auto next = deleted_.lower_bound(line + "/");
    return status_beneath(root_.get(), std::string_view(in_guest).substr(1)) || deleted_.contains(line) ||
           (next != deleted_.end() && next->starts_with(line + "/"));
  }

  bool names_a_change(const PatchPaths& paths, const std::string& asked) const {
    return std::ranges::any_of(mounts_, [&](const Mount& mount) {
      return std::ranges::any_of(paths.choose(mount, {asked}),
                                 [&](const auto& path) { return has(mount.guest_path(path)); });
    });
  }

  // A path may also be given as it lies in the folder, with or without the folder's own name.
  Result<std::vector<std::string>> find_asked(const PatchPaths& paths) const {
    std::vector<std::string> found;
    for (const auto& asked : request_.choice.paths) {
      const std::string on_host = resolve_text(TRY(real_path(".")), asked);
      const auto in_folder = path_under(on_host, folder_);
      const std::array forms{asked, "/" + std::string(in_folder.value_or(asked))};
      const auto* form =
          std::ranges::find_if(forms, [&](const auto& path) { return names_a_change(paths, path); });
      if (asked.empty() || form == forms.end())
        return fail("{} has no change to '{}'", request_.folder, asked);
      found.push_back(*form);
    }
    return found;
  }

  Result<> add_shares(FolderPlan& plan, const std::vector<std::string>& asked) {
    WorkspaceSpec spec{.exclude = provenance_.front().exclude, .include = provenance_.front().include};
    append(spec.include, request_.include);
    std::vector<PackedMount> packed = TRY(pack_mounts(mounts_, spec, home_));
    ProtectedPaths protected_paths;
    for (std::size_t index = 0; index < packed.size(); ++index) {
      protected_paths.merge(packed[index].manifest.protected_paths);
      protected_paths.merge(provenance_[index].protected_paths);
    }
    for (std::size_t index = 0; index < packed.size(); ++index) {
      const Mount& mount = mounts_[index];
      auto chosen = plan.paths.choose(mount, asked);
      if (chosen.empty() || !has(mount.guest)) continue;
      const std::string_view place = std::string_view(mount.guest).substr(1);
      auto entries =
          open_beneath(root_.get(), mount.single_file ? folder_of(place) : place, O_RDONLY | O_DIRECTORY);
      if (!entries && entries.error().errnum != ENOENT) return in_context(request_.folder, entries.error());
      provenance_[index].exclude = spec.exclude;
      plan.shares.push_back({std::move(packed[index]), std::move(provenance_[index]), spec.include,
                             protected_paths, std::move(chosen), std::move(entries).value_or(Fd())});
    }
    return {};
  }

  const Home& home_;
  const FolderRequest& request_;
  std::string folder_;
  Fd root_;
  std::string deletions_;
  std::set<std::string> deleted_;
  std::vector<Mount> mounts_;
  std::vector<Provenance> provenance_;  // of each mount
  std::vector<std::string> notes_;
};

}  // namespace

Result<FolderPlan> plan_folder(const Home& home, const FolderRequest& request) {
  return blame("", FolderPlanner(home, request).run());
}

}  // namespace mayfly::workspace
