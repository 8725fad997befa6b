#include "workspace/git/ignore_matcher.h"

#include <algorithm>
#include <array>

#include "agent/mounts/change_stream.h"
#include "lib/base/text.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

// For one path. A hostile pattern can make git's matching take very long.
constexpr Duration max_answer_time = std::chrono::minutes(1);

// Each answer has the rule's file, its line, the rule and the path.
constexpr std::ptrdiff_t answer_fields = 4;
constexpr std::size_t rule_field = 2;

}  // namespace

Result<> IgnoreMatcher::create() {
  for (const char* folder : {"/git/refs", "/git/objects", "/git/info", "/tree"})
    TRY(make_directories(scratch_ + folder));
  TRY(write_file(scratch_ + "/git/HEAD", "ref: refs/heads/none\n"));
  TRY(write_file(scratch_ + "/git/info/exclude", repository_.excludes));
  tree_ = TRY(open_file(scratch_ + "/tree", O_RDONLY | O_DIRECTORY));
  return {};
}

Result<> IgnoreMatcher::start() {
  Pipe questions = TRY(make_pipe());
  Pipe answers = TRY(make_pipe());
  Process process = TRY(
      Process::spawn({.argv = {"git", "-C", scratch_ + "/tree", "--git-dir=../git", "--work-tree=.", "-c",
                               fmt::format("core.ignoreCase={}", repository_.ignores_case), "check-ignore",
                               "--no-index", "--stdin", "-z", "--verbose", "--non-matching"},
                      .fds = {questions.read_end.get(), answers.write_end.get(), -1},
                      .env = {{"GIT_CONFIG_NOSYSTEM=1", "GIT_FLUSH=1", "LC_ALL=C"}}}));
  git_ = Git{std::move(questions), std::move(answers.read_end), std::move(process)};
  return {};
}

// Git reads a folder's rules when it is first asked about a path in it, so they are there by then.
Result<> IgnoreMatcher::mirror(std::string_view folder) {
  if (!mirrored_.emplace(folder).second) return {};
  if (!folder.empty()) {
    TRY(mirror(folder_of(folder)));
    // A guest may name a folder that cannot be, such as one in a .gitignore file.
    if (::mkdirat(tree_.get(), std::string(folder).c_str(), 0700) != 0)
      return errno == EEXIST || errno == ENOTDIR || errno == ENAMETOOLONG
                 ? Result<>()
                 : fail_errno("cannot write in {}", scratch_);
  }
  const std::string rules = TRY(read_rules_(folder));
  return rules.empty() ? Result<>()
                       : write_file_at(tree_.get(), join_path(folder, agent::ignore_file_name), rules);
}

Result<bool> IgnoreMatcher::matches(const std::string& path, bool is_folder) {
  if (!tree_) TRY(create());
  if (!git_) TRY(start());
  TRY(mirror(is_folder ? path : folder_of(path)));
  const Deadline deadline = after(max_answer_time);
  // Without "./", git would take a name that starts with a colon for an instruction.
  TRY(write_all(git_->questions.write_end.get(), "./" + path + '\0', deadline));
  std::string answer;
  std::array<char, 4096> chunk{};
  while (std::ranges::count(answer, '\0') < answer_fields) {
    const std::size_t count = TRY(read_some(git_->answers.get(), chunk, deadline));
    if (count == 0) return fail("git ended when it was asked about {:.200}", path);
    answer.append(chunk.data(), count);
  }
  const std::string_view rule = split(answer, '\0')[rule_field];
  return !rule.empty() && !rule.starts_with('!');
}

}  // namespace mayfly::workspace
