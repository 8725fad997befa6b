#include "workspace/git/ignore_rules.h"

#include <algorithm>

#include "agent/mounts/change_stream.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/git/index.h"
#include "workspace/git/host_context.h"
#include "workspace/git/layout.h"
#include "workspace/git/names.h"
#include "workspace/intent_record.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

constexpr std::string_view variable_topic = "IGNORING";

// After so many, it is quicker to read an index, and to ask git only about what that lacks.
constexpr std::size_t few_questions = 200;

// Empty unless the folder is the top of a work tree.
std::string find_git_dir(const std::string& folder) {
  const std::string git_dir = git_dir_of(folder);
  return !git_dir.empty() && exists(git_dir + "/HEAD") ? git_dir : "";
}

// This git does read the repository's config. Of all that it can name, `ls-files` would run only a monitor of
// the file system, and a fetch of what a partial clone lacks.
Result<std::vector<std::string>> list_tracked_matches(const std::string& git_dir, const std::string& top,
                                                      const std::string& folder) {
  const std::string listed = TRY(run_for_output({"env",
                                                 "-u",
                                                 "GIT_INDEX_FILE",
                                                 "-u",
                                                 "GIT_COMMON_DIR",
                                                 "GIT_ALLOW_PROTOCOL=",
                                                 "git",
                                                 "-C",
                                                 folder,
                                                 "--git-dir",
                                                 git_dir,
                                                 "--work-tree",
                                                 top,
                                                 "-c",
                                                 "core.fsmonitor=",
                                                 "ls-files",
                                                 "-z",
                                                 "--full-name",
                                                 "--cached",
                                                 "--ignored",
                                                 "--exclude-standard"},
                                                max_git_index_bytes));
  const auto paths = split(listed, '\0');
  return std::vector<std::string>(paths.begin(), paths.end() - (paths.empty() ? 0 : 1));
}

}  // namespace

Result<std::string> read_ignore_file(int root, std::string_view folder) {
  const std::string path = join_path(folder, agent::ignore_file_name);
  const auto status = status_beneath(root, path);
  if (status && !S_ISREG(status->st_mode)) return "";
  auto text = read_beneath(root, path, max_ignore_file_bytes);
  const int code = text ? 0 : text.error().errnum;
  const bool is_absent =
      code == ENOENT || code == ENOTDIR || code == ELOOP || code == EACCES || code == ENAMETOOLONG;
  return is_absent ? "" : std::move(text);
}

std::vector<std::string> read_tracked_paths(const std::string& git_dir) {
  const auto read = [&](const std::string& name) {
    return read_host_file(join_path(git_dir, name), max_git_index_bytes);
  };
  GitIndex index = parse_git_index(read("index"), read).value_or(GitIndex());
  std::vector<std::string> paths;
  paths.reserve(index.entries.size());
  for (IndexEntry& entry : index.entries) paths.push_back(std::move(entry.path));
  return paths;
}

IgnoreRules::IgnoreRules(const Mount& mount, int root, IgnoreContext context, const std::string& scratch,
                         Edits edits)
    : mount_(mount),
      root_(root),
      context_(std::move(context)),
      edits_(std::move(edits)),
      scratch_(join_path(scratch, "ignore-" + random_hex(6))) {}

IgnoreRules::~IgnoreRules() {
  repositories_.clear();
  (void)remove_tree(scratch_);
}

Result<std::unique_ptr<IgnoreRules>> IgnoreRules::on_host(const Mount& mount, int root, const Home& home) {
  // The folder of an intent record is cleared away even if this process is killed.
  std::shared_ptr<IntentRecord> folder = TRY(IntentRecord::create(home, {.sandbox = "ignore"}));
  auto self = std::make_unique<IgnoreRules>(mount, root, IgnoreContext(), folder->staging_path());
  self->scratch_lock_ = std::move(folder);
  if (const auto passed = passed_from_outside(variable_topic, mount)) {
    self->context_ = TRY(wire::decode<IgnoreContext>(*passed));
  } else {
    self->caller_ = TRY(GitCaller::ask());
    self->context_.callers_excludes =
        callers_excludes(TRY(self->caller_->config_for_guest("/dev/null")), "/");
  }
  return self;
}

// Null if no work tree starts there. For the mount's root, one that starts further up counts too.
Result<const IgnoringRepository*> IgnoreRules::describe(std::string_view top) {
  if (const auto known = context_.repositories.find(top); known != context_.repositories.end())
    return &known->second;
  if (!top.empty() && !status_beneath(root_, join_path(top, ".git"))) return nullptr;
  std::string work_tree = join_path(mount_.host, top);
  IgnoringRepository found;
  while ((found.git_dir = find_git_dir(work_tree)).empty()) {
    if (!top.empty() || !caller_ || work_tree == "/") return nullptr;
    found.way_in = join_path(name_of(work_tree), found.way_in);
    work_tree = parent_path(work_tree);
  }
  for (std::string_view folder = found.way_in; !folder.empty();) {
    folder = folder_of(folder);
    found.rules_above.emplace(
        folder, TRY(read_ignore_file(TRY(open_file(work_tree, O_PATH | O_DIRECTORY)).get(), folder)));
  }
  const std::string common = common_dir_of(found.git_dir);
  const GitConfig config =
      caller_ ? TRY(caller_->config_for_guest(common)) : read_git_config(common + "/config");
  found.excludes = (caller_ ? callers_excludes(config, work_tree) : context_.callers_excludes) +
                   read_rules(common + "/info/exclude");
  found.ignores_case = among(fold_name(git_value(config, "core", "ignorecase")), "true yes on 1");
  return &context_.repositories.emplace(top, std::move(found)).first->second;
}

std::string IgnoreRules::Repository::path_of(std::string_view in_mount) const {
  return join_path(described.way_in, *path_under(in_mount, top));
}

bool IgnoreRules::Repository::tracks(const std::string& path, bool or_beneath) {
  if (!tracked) tracked = described.tracked ? *described.tracked : read_tracked_paths(described.git_dir);
  if (std::ranges::binary_search(*tracked, path)) return true;
  const auto next = std::ranges::lower_bound(*tracked, path + "/");
  return or_beneath && next != tracked->end() && next->starts_with(path + "/");
}

Result<IgnoreRules::Repository*> IgnoreRules::repository_in(std::string_view folder) {
  if (const auto known = by_folder_.find(folder); known != by_folder_.end()) return known->second;
  Repository* repository = folder.empty() ? nullptr : TRY(repository_in(folder_of(folder)));
  const IgnoringRepository* own = TRY(describe(folder));
  // An ignored repository stays so unless it is a submodule, whatever else the index has beneath it.
  if (own != nullptr && repository != nullptr) {
    const std::string path = repository->path_of(folder);
    if (!repository->tracks(path, false) && TRY(matches(*repository, path, true))) own = nullptr;
  }
  if (own != nullptr)
    repository = &repositories_.emplace(folder, Repository{std::string(folder), *own}).first->second;
  return by_folder_.emplace(folder, repository).first->second;
}

// `folder` is relative to the repository's top.
Result<std::string> IgnoreRules::rules_in(const Repository& repository, std::string_view folder) const {
  const auto inside = path_under(folder, repository.described.way_in);
  if (!inside) return repository.described.rules_above.at(std::string(folder));
  const std::string in_mount = join_path(repository.top, *inside);
  const auto edit = edits_.find(in_mount);
  return edit == edits_.end() ? read_ignore_file(root_, in_mount) : edit->second;
}

Result<bool> IgnoreRules::matches(Repository& repository, const std::string& path, bool is_folder) {
  if (!repository.matcher) {
    repository.matcher.emplace(repository.described, fmt::format("{}/{}", scratch_, questions_),
                               std::bind_front(&IgnoreRules::rules_in, this, std::cref(repository)));
  }
  // A mount may have hundreds of repositories, so only one git runs at a time.
  if (last_asked_ != nullptr && last_asked_ != &repository) last_asked_->matcher->rest();
  last_asked_ = &repository;
  ++questions_;
  auto matched = repository.matcher->matches(path, is_folder);
  if (!matched) return in_context("cannot ask git what it ignores", matched.error());
  return matched;
}

Result<bool> IgnoreRules::ignores(std::string_view path, bool is_folder) {
  if (!context_.failure.empty()) return fail("{}", context_.failure);
  if (mount_.single_file || mount_.linked_git || name_of(mount_.host) == ".git") return false;
  // A rule like "logs" must not cut parts out of a repository, so a `.git` goes with the folder that has it.
  const auto git = fmt::format("/{}/", path).find("/.git/");
  if (git != std::string::npos) path = path.substr(0, git == 0 ? 0 : git - 1);
  const bool is_in_git = git != std::string::npos;
  Repository* repository = TRY(repository_in(is_in_git ? path : folder_of(path)));
  if (repository == nullptr) return false;
  const std::string in_repository = repository->path_of(path);
  if (in_repository.empty()) return false;
  const bool or_beneath = is_folder && !is_in_git;
  if ((repository->tracked || questions_ > few_questions) && repository->tracks(in_repository, or_beneath))
    return false;
  return TRY(matches(*repository, in_repository, is_folder || is_in_git)) &&
         !repository->tracks(in_repository, or_beneath);
}

Result<bool> IgnoreRules::keeps_out(const Filter& filter, std::string_view path, bool is_folder) {
  if (filter.root().included || filter.includes_from("", path) ||
      (is_folder && filter.includes_beneath(path)))
    return false;
  return ignores(path, is_folder);
}

Result<IgnoreContext> IgnoreRules::context_for(const std::vector<std::string>& checkouts) {
  if (!mount_.single_file) TRY(describe(""));
  for (const auto& top : checkouts) TRY(describe(top));
  IgnoreContext context = context_;
  for (auto& [top, repository] : context.repositories) {
    if (!caller_ || is_within(repository.git_dir, mount_.host)) continue;
    const std::string folder = join_path(mount_.host, top);
    std::string work_tree = folder;
    for (std::size_t up = repository.rules_above.size(); up > 0; --up) work_tree = parent_path(work_tree);
    repository.tracked = TRY(list_tracked_matches(repository.git_dir, work_tree, folder));
  }
  return context;
}

Result<std::vector<std::string>> IgnoreRules::variables() {
  return variables_that_pass(variable_topic, mount_, wire::encode(TRY(context_for())));
}

}  // namespace mayfly::workspace
