// The read-only job that judges a stream as a write-back would, and shows what would then change in the
// source.

#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/json.h"
#include "workspace/content.h"
#include "workspace/file_log.h"
#include "workspace/git/names.h"
#include "writeback/bases.h"
#include "writeback/judge.h"
#include "writeback/patch.h"
#include "writeback/read_only_jobs.h"
#include "writeback/receiver.h"
#include "writeback/uncover_guard.h"

namespace mayfly::writeback {
namespace {

bool host_has_leaf(const Change& change) { return change.on_host && !S_ISDIR(change.on_host->st_mode); }

// A patch knows no folders, and of a file's mode only whether its owner may run it.
bool is_beyond_a_patch(const Changes& changes, const std::string& path, const Change& change) {
  if (change.incidental) return false;
  const bool is_folder = brings_folder(change);
  if (host_has_folder(change) != is_folder) {
    const auto next = changes.lower_bound(path + "/");
    return next == changes.end() || !next->first.starts_with(path + "/");
  }
  if (!change.on_host || !change.after || kind_of(change.on_host->st_mode) != change.after->kind)
    return false;
  const std::uint32_t moved = safe_mode(change.after->kind, change.on_host->st_mode) ^ change.after->mode;
  if (is_folder) return moved != 0 && change.before && change.before->mode != change.after->mode;
  return moved != 0 && ((moved & S_IXUSR) == 0 || (moved & ~0111U) != 0);
}

// Whether a reviewer would want to hear of this file in a git folder.
bool is_worth_naming(std::string_view inside, const Change& change) {
  const std::string_view first = inside.substr(0, inside.find('/'));
  return (brings_leaf(change) || host_has_leaf(change)) &&
         !among(first, "objects logs lfs COMMIT_EDITMSG ORIG_HEAD");
}

class Differ {
 public:
  Differ(const JobInputs& inputs, Plan plan)
      : in_(inputs), mount_(inputs.job.mount), plan_(std::move(plan)) {}

  Result<JobReport> run() {
    for (const auto& [path, change] : plan_.changes) sort_out(path, change);
    TRY(in_.job.lists_only ? write_list() : write_patch());
    report_.notes = summarize_withheld(mount_, plan_.changes);
    std::ranges::move(plan_.findings.notes, std::back_inserter(report_.notes));
    for (const auto& [path, why] : plan_.refused) lost_.push_back(mount_.guest_path(path));
    note("left out, since they cannot come back: ", lost_);
    note(
        in_.job.lists_only ? "also changed on the host: " : "left out, since they also changed on the host: ",
        paths_in_conflict(mount_, plan_.changes));
    note("git's own files also change, which a patch cannot hold: ", in_git_);
    note("empty folders or modes also change, which a patch cannot hold: ", beyond_);
    note("shown as binary, since they are not safe to print (--escape shows their text): ", encoded_);
    return std::move(report_);
  }

 private:
  Result<> write_patch() {
    TRY(check_size());
    Patch patch = TRY(Patch::begin(in_.staging, in_.job.escapes));
    for (const auto& [path, change] : report_.changes) {
      const auto before = TRY(hosts_version(path, change));
      const auto after = TRY(guests_version(change));
      if (TRY(patch.add(join_path(in_.job.patch_prefix, path), before, after)))
        encoded_.push_back(mount_.guest_path(path));
    }
    return patch.write_to(in_.output);
  }

  Result<> write_list() const {
    std::string lines;
    for (const auto& [path, change] : plan_.changes) {
      const bool is_in_conflict = change.held == Reason::conflict && !change.git_dir &&
                                  (brings_leaf(change) || (change.before && !change.before->is_directory()));
      if (!is_in_conflict && !report_.changes.contains(path)) continue;
      const char* what = is_in_conflict          ? "conflict"
                         : !brings_leaf(change)  ? "deleted"
                         : host_has_leaf(change) ? "modified"
                                                 : "added";
      const Json line{{"path", join_path(in_.job.patch_prefix, path)},
                      {"change", what},
                      {"size", brings_leaf(change) ? change.after->size : 0}};
      lines += dump_json(line) + "\n";
    }
    return write_all(in_.output, lines);
  }

  void sort_out(const std::string& path, const Change& change) {
    if (change.held == Reason::lost && !change.incidental) lost_.push_back(mount_.guest_path(path));
    if (!change.goes_ahead() || change.applied) return;
    if (change.git_dir) {
      if (is_worth_naming(*path_under(path, *change.git_dir), change))
        in_git_.push_back(mount_.guest_path(path));
      return;
    }
    if (is_beyond_a_patch(plan_.changes, path, change)) beyond_.push_back(mount_.guest_path(path));
    if ((host_has_leaf(change) || brings_leaf(change)) && !only_touches(path, change))
      report_.changes.emplace(path, change);
  }

  // After an upload, the host may have another version than the one that the change starts from.
  bool only_touches(const std::string& path, const Change& change) const {
    const auto upload = in_.job.uploads.lower_bound({path, ""});
    const bool was_uploaded = upload != in_.job.uploads.end() && upload->first == path;
    return change.is_only_time() &&
           (!was_uploaded || hash_file(in_.packed.root.get(), path) == change.after->sha256);
  }

  // A patch with a part missing would pass for the whole, so one that is too large is refused.
  Result<> check_size() const {
    const auto refuse = [](Failure failure) {
      return with_hint(std::move(failure), "name the paths to show");
    };
    if (report_.changes.size() > max_patch_files)
      return refuse(fail(ErrorKind::too_large, "over {} files changed", max_patch_files));
    std::uint64_t total = 0;
    for (const auto& [path, change] : report_.changes) {
      const std::uint64_t before = host_has_leaf(change) ? change.on_host->st_size : 0;
      const std::uint64_t after = brings_leaf(change) ? change.after->size : 0;
      if (std::max(before, after) > max_patch_file_bytes)
        return refuse(fail(ErrorKind::too_large, "{} is over {}", mount_.guest_path(path),
                           format_size(max_patch_file_bytes)));
      total += before + after;
    }
    if (total <= max_patch_bytes) return {};
    return refuse(
        fail(ErrorKind::too_large, "the old and new files come to over {}", format_size(max_patch_bytes)));
  }

  Result<std::optional<FileVersion>> hosts_version(const std::string& path, const Change& change) {
    if (!host_has_leaf(change)) return std::nullopt;
    const mode_t mode = change.on_host->st_mode;
    if (in_.job.since_start) return first_version(path, *change.before, mode);
    const int root = in_.packed.root.get();
    std::string content =
        TRY(S_ISLNK(mode) ? link_beneath(root, path) : read_beneath(root, path, max_patch_file_bytes));
    return FileVersion{mode, std::move(content)};
  }

  Result<std::optional<FileVersion>> first_version(const std::string& path, const Node& node, mode_t mode) {
    if (node.kind == Kind::symlink) return FileVersion{mode, node.target};
    auto content = read_from_disk(disk_, mount_.single_file ? single_file_name : path, max_patch_file_bytes);
    if (!content) return fail("the mount's disk lacks {}", path);
    return FileVersion{mode, *std::move(content)};
  }

  Result<std::optional<FileVersion>> guests_version(const Change& change) const {
    if (!brings_leaf(change)) return std::nullopt;
    if (change.after->kind == Kind::symlink) return FileVersion{S_IFLNK, change.after->target};
    std::string content = TRY(read_beneath(in_.staging.folder(), change.content, max_patch_file_bytes));
    return FileVersion{S_IFREG | change.after->mode, std::move(content)};
  }

  void note(const char* lead, const std::vector<std::string>& paths) {
    if (!paths.empty()) report_.notes.push_back(lead + name_some(paths));
  }

  const JobInputs& in_;
  const Mount& mount_;
  Plan plan_;
  rootfs::ErofsReader disk_{in_.packed.disk.get()};
  JobReport report_;
  std::vector<std::string> lost_;
  std::vector<std::string> in_git_;
  std::vector<std::string> beyond_;
  std::vector<std::string> encoded_;
};

// Takes the disk's version of each path for the host's.
void start_from_disk(Plan& plan) {
  plan.findings = {};
  std::erase_if(plan.changes, [](const auto& entry) { return entry.second.git_dir.has_value(); });
  for (auto& [path, change] : plan.changes) {
    if (!change.before) continue;
    const Node& node = *change.before;
    change.on_host = Status{};
    change.on_host->st_mode = node.mode | (node.is_directory()       ? S_IFDIR
                                           : node.kind == Kind::file ? S_IFREG
                                                                     : S_IFLNK);
    change.on_host->st_size = static_cast<off_t>(node.size);
  }
}

}  // namespace

Result<JobReport> make_diff(const JobInputs& inputs) {
  const auto& [job, packed, staging, stream, output] = inputs;
  Received received = receive_changes(stream, after(Duration(job.stream_milliseconds)), packed, staging);
  load_touched_files(packed, received, job.progress);
  const Baseline baseline(packed.manifest, job.progress);
  stage_moved_files(packed, baseline, staging, received);
  TRY(received.status);
  Plan plan = judge_changes(job, packed, baseline, staging, received);
  if (!plan.failure.empty()) return fail("{}", plan.failure);
  if (job.since_start) {
    start_from_disk(plan);
  } else {
    hold_against_source(job, packed, baseline, staging, plan);
    hold_what_uncovers(job, packed, staging, plan);
  }
  return Differ(inputs, std::move(plan)).run();
}

}  // namespace mayfly::writeback
