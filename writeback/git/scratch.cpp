#include "writeback/git/scratch.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "workspace/paths.h"

namespace mayfly::writeback {
namespace {

constexpr std::size_t max_output_bytes = 64 * MiB;

// What git's die() exits with. Anything above it is a signal, or a fault in the command line.
constexpr int fatal_status = 128;

// The limits keep git within write-back's own bound on memory.
constexpr std::string_view settings =
    "[core]\nbare = true\ncommitGraph = false\nmultiPackIndex = false\npackedGitWindowSize = 16m\n"
    "packedGitLimit = 128m\nbigFileThreshold = 16m\ndeltaBaseCacheLimit = 64m\n"
    "[pack]\nthreads = 1\nwriteReverseIndex = false\n";

bool is_nearly_full(const std::string& folder) {
  struct statvfs space {};
  return ::statvfs(folder.c_str(), &space) == 0 && space.f_bavail * space.f_frsize < MiB;
}

}  // namespace

ScratchRepository::~ScratchRepository() {
  if (created_) (void)remove_tree(path_);
}

Result<> ScratchRepository::create() {
  if (std::exchange(created_, true)) return {};
  TRY(remove_tree(path_));
  for (const char* folder : {"/refs", "/objects/info"}) TRY(make_directories(path_ + folder));
  TRY(write("HEAD", "ref: refs/heads/none\n"));
  TRY(write("config", settings));
  if (objects_.empty()) return {};
  // The host's objects are named through a symlink, since their path may have a newline, which the list of
  // alternates takes for a separator.
  TRY(check(::symlink(objects_.c_str(), (path_ + "/borrowed").c_str()), "cannot write in {}", path_));
  return write("objects/info/alternates", "../borrowed\n");
}

Result<> ScratchRepository::use_sha256() {
  hash_bytes_ = 32;
  return write("config", std::string(settings) +
                             "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n");
}

Result<> ScratchRepository::link(std::string_view path, const std::string& content) {
  TRY(create());
  const std::string link = join_path(path_, path);
  const std::string target = join_path(parent_path(path_), content);
  TRY(make_directories(parent_path(link)));
  ::unlink(link.c_str());
  TRY(check(::symlink(target.c_str(), link.c_str()), "cannot write in {}", path_));
  return {};
}

Result<> ScratchRepository::write(std::string_view path, std::string_view text) {
  TRY(create());
  return write_file(join_path(path_, path), text);
}

Result<ScratchRepository::Answer> ScratchRepository::git(std::vector<std::string> arguments,
                                                         std::string_view input) {
  TRY(write("input", input));
  return git(std::move(arguments), TRY(open_file(path_ + "/input", O_RDONLY)));
}

Result<ScratchRepository::Answer> ScratchRepository::git(std::vector<std::string> arguments,
                                                         const Fd& input) {
  TRY(create());
  const Fd errors = TRY(open_file(path_ + "/errors", O_WRONLY | O_CREAT | O_TRUNC));
  Pipe output = TRY(make_pipe());
  arguments.insert(arguments.begin(), {"git", "-C", path_, "--git-dir=."});
  // With no protocol allowed, nothing can make git fetch a missing object.
  const std::vector<std::string> env = {"GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_NO_LAZY_FETCH=1",
                                        "GIT_ALLOW_PROTOCOL=", "LC_ALL=C"};
  Process process =
      TRY(Process::spawn({arguments, {input.get(), output.write_end.get(), errors.get()}, env}));
  output.write_end.reset();
  auto text = read_to_end(output.read_end.get(), max_output_bytes, deadline_);
  if (!text && text.error().errnum == EFBIG) return Answer{false, "there is too much of it"};
  if (!text) return in_context("git", text.error());
  const int status = TRY(process.wait(deadline_));
  if (status == 0) return Answer{true, *std::move(text)};
  std::string complaint = read_file(path_ + "/errors").value_or("");
  complaint.resize(std::min({complaint.find('\n'), complaint.size(), std::size_t{200}}));
  if (status > fatal_status || is_nearly_full(path_))
    return fail("git ended with status {}: {}", status, complaint);
  return Answer{false, std::move(complaint)};
}

}  // namespace mayfly::writeback
