#include "agent/mounts/update.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "agent/mounts/update_stream.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/wire.h"
#include "lib/base/writers.h"

namespace mayfly::agent {
namespace {

using Action = UpdateStep::Action;

class Updater {
 public:
  Updater(int root, int socket, const User& user, bool in_place, MoveTracker* moves)
      : root_(root), socket_(socket), user_(user), in_place_(in_place), moves_(moves) {}
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;
  ~Updater() { (void)remove_tree(drafts_name_, root_); }

  Result<std::string> run() {
    TRY(check(::mkdirat(root_, drafts_name_.c_str(), 0700), "cannot write in the folder"));
    drafts_ = TRY(open_at(root_, drafts_name_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    TRY(receive());
    for (const UpdateStep& step : steps_) {
      if (!is_as_expected(step)) return step.path;
    }
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      const UpdateStep& step = steps_[number];
      // Tasks go on meanwhile.
      if (!is_as_expected(step)) return step.path;
      if (auto made = make(step, std::to_string(number)); !made) return in_context(step.path, made.error());
      if (moves_ != nullptr) moves_->note(root_, step.path, step.path);
    }
    return "";
  }

 private:
  Result<> receive() {
    for (;;) {
      std::uint64_t size = 0;
      TRY(read_exact(socket_, writable_bytes_of(size)));
      if (size > chunk_.size()) return fail("a step of the update is too large");
      TRY(read_exact(socket_, {chunk_.data(), size}));
      auto step = TRY(wire::decode<UpdateStep>({chunk_.data(), size}));
      if (step.action == Action::end) return {};
      if (auto drafted = draft(step, std::to_string(steps_.size())); !drafted)
        return in_context(step.path, drafted.error());
      steps_.push_back(std::move(step));
    }
  }

  Result<> draft(const UpdateStep& step, const std::string& name) {
    if (step.action == Action::symlink) return make_symlink(step, drafts_.get(), name);
    if (step.action != Action::file) return {};
    const Fd file = TRY(open_at(drafts_.get(), name, O_WRONLY | O_CREAT | O_EXCL));
    for (std::uint64_t left = step.size; left > 0;) {
      const std::size_t count = std::min(left, chunk_.size());
      TRY(read_exact(socket_, {chunk_.data(), count}));
      TRY(write_all(file.get(), {chunk_.data(), count}));
      left -= count;
    }
    return set_attributes(step, file.get());
  }

  Result<> make_symlink(const UpdateStep& step, int folder, const std::string& name) const {
    TRY(check(::symlinkat(step.target.c_str(), folder, name.c_str()), "cannot create it"));
    TRY(check(::fchownat(folder, name.c_str(), user_.uid, user_.gid, AT_SYMLINK_NOFOLLOW),
              "cannot set its owner"));
    TRY(check(
        ::utimensat(folder, name.c_str(), std::array{step.mtime, step.mtime}.data(), AT_SYMLINK_NOFOLLOW),
        "cannot set its time"));
    return {};
  }

  Result<> set_attributes(const UpdateStep& step, int file) const {
    TRY(check(::fchown(file, user_.uid, user_.gid), "cannot set its owner"));
    TRY(check(::fchmod(file, step.mode), "cannot set its mode"));
    TRY(check(::futimens(file, std::array{step.mtime, step.mtime}.data()), "cannot set its time"));
    return {};
  }

  // The agent is root, so a task's symlink must not lead its writes out of the folder.
  Result<Fd> open_parent(const UpdateStep& step) const {
    return open_beneath(root_, parent_path(step.path), O_PATH | O_DIRECTORY);
  }

  bool is_as_expected(const UpdateStep& step) const {
    using Is = Expectation::Is;
    const auto& [is, size, mtime] = step.expected;
    if (is == Is::anything) return true;
    const auto folder = open_parent(step);
    struct stat now {};
    if (!folder || ::fstatat(folder->get(), file_name(step.path).c_str(), &now, AT_SYMLINK_NOFOLLOW) != 0)
      return is == Is::nothing || is == Is::compatible;
    if (is == Is::compatible) return S_ISDIR(now.st_mode) == (step.action == Action::folder);
    // The host knows nothing of a folder that is there only to hold a mount point.
    if (S_ISDIR(now.st_mode)) return is == Is::folder || (is == Is::nothing && step.action == Action::folder);
    // What such a process wrote from now on would go to a file that has no name any more.
    if (is == Is::closed_leaf && S_ISREG(now.st_mode) &&
        is_open_for_writing(open_at(folder->get(), file_name(step.path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK)
                                .value_or(Fd())
                                .get()))
      return false;
    return (is == Is::leaf || is == Is::closed_leaf) && static_cast<std::uint64_t>(now.st_size) == size &&
           now.st_mtime == mtime.tv_sec && now.st_mtim.tv_nsec == mtime.tv_nsec;
  }

  Result<> make(const UpdateStep& step, const std::string& draft) const {
    const Fd folder = TRY(open_parent(step));
    const std::string name = file_name(step.path);
    if (step.action == Action::folder) return make_folder(step, folder.get(), name);
    if (step.action == Action::remove) {
      const int flags = step.expected.is == Expectation::Is::folder ? AT_REMOVEDIR : 0;
      if (::unlinkat(folder.get(), name.c_str(), flags) == 0 || errno == ENOTEMPTY) return {};
      return fail_errno("cannot remove it");
    }
    if (!in_place_) {
      if (::renameat(drafts_.get(), draft.c_str(), folder.get(), name.c_str()) == 0) return {};
      // Either means that the path lies in another mount, or is one.
      if (errno != EXDEV && errno != EBUSY) return fail_errno("cannot put it in place");
    }
    if (step.action == Action::file) return copy_over(step, draft, folder.get(), name);
    ::unlinkat(folder.get(), name.c_str(), 0);
    return make_symlink(step, folder.get(), name);
  }

  Result<> make_folder(const UpdateStep& step, int parent, const std::string& name) const {
    if (::mkdirat(parent, name.c_str(), 0700) != 0) {
      if (errno != EEXIST) return fail_errno("cannot create it");
      if (step.expected.is == Expectation::Is::compatible) return {};
    }
    return set_attributes(step, TRY(open_at(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)).get());
  }

  // The space is taken first, so that a full disk leaves the old content whole.
  Result<> copy_over(const UpdateStep& step, const std::string& draft, int folder,
                     const std::string& name) const {
    const Fd from = TRY(open_at(drafts_.get(), draft, O_RDONLY));
    const Fd file = TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK));
    const auto size = static_cast<off_t>(step.size);
    if (size > 0 && ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno == ENOSPC)
      return fail_errno("cannot write");
    TRY(send_whole_file(from.get(), file.get()));
    TRY(check(::ftruncate(file.get(), size), "cannot write"));
    ::unlinkat(drafts_.get(), draft.c_str(), 0);
    return set_attributes(step, file.get());
  }

  int root_;
  int socket_;
  const User& user_;
  bool in_place_;
  MoveTracker* moves_;
  // Write-back lets no path of such a name through.
  std::string drafts_name_ = ".mayfly-writeback-in-" + random_hex(6);
  Fd drafts_;
  std::vector<UpdateStep> steps_;
  std::string chunk_ = std::string(max_update_step_bytes, '\0');
};

}  // namespace

Result<std::string> apply_update(int folder, int socket, const User& user, bool in_place,
                                 MoveTracker* moves) {
  return Updater(folder, socket, user, in_place, moves).run();
}

}  // namespace mayfly::agent
