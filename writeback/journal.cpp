#include "writeback/journal.h"

#include <unistd.h>

#include "lib/base/failpoint.h"
#include "lib/store/formats.h"

namespace mayfly::writeback {
namespace {

constexpr const char* plan_file = "plan";
constexpr const char* draft_file = "plan.draft";

}  // namespace

// A source's own folder may be read-only, and its owner may still have the files in it changed.
int Journal::with_root_writable(const std::function<int()>& call) const {
  const auto status = status_beneath(root_, "");
  const auto set_mode = [&](mode_t added) {
    return ::fchmodat(root_, ".", (status->st_mode & 03777) | added, 0) == 0;
  };
  const bool opened = status && (status->st_mode & S_IWUSR) == 0 && set_mode(S_IWUSR);
  const int result = call();
  const int saved = errno;
  if (opened) set_mode(0);
  errno = saved;
  return result;
}

Result<Fd> Journal::make_folder(const std::string& name) const {
  TRY(failpoint("journal"));
  if (with_root_writable([&] { return ::mkdirat(root_, name_.c_str(), 0700); }) != 0 && errno != EEXIST)
    return fail_errno("cannot write in it");
  const Fd journal = TRY(open_beneath(root_, name_, O_RDONLY | O_DIRECTORY));
  TRY(remove_tree(name, journal.get()));
  TRY(check(::mkdirat(journal.get(), name.c_str(), 0700), "cannot write in it"));
  return open_beneath(journal.get(), name, O_RDONLY | O_DIRECTORY);
}

Result<Staging::Place> Journal::make_staging() const {
  Fd folder = TRY(make_folder("staging"));
  return Staging::Place{path_ + "/staging", std::move(folder)};
}

std::optional<Staging::Place> Journal::find_staging() const {
  auto folder = open_beneath(root_, name_ + "/staging", O_RDONLY | O_DIRECTORY);
  if (!folder || !status_beneath(folder->get(), plan_file)) return std::nullopt;
  return Staging::Place{path_ + "/staging", *std::move(folder)};
}

void Journal::remove() const {
  if (status_beneath(root_, name_)) with_root_writable([&] { return remove_tree(name_, root_) ? 0 : -1; });
}

Result<> save_plan(const Staging& staging, const Plan& plan) {
  TRY(failpoint("plan"));
  const Fd file = TRY(open_at(staging.folder(), draft_file, O_WRONLY | O_CREAT | O_TRUNC));
  TRY(write_all(file.get(), stored::encode(stored::plan, plan)));
  TRY(check(::fdatasync(file.get()), "cannot write"));
  TRY(check(::renameat(staging.folder(), draft_file, staging.folder(), plan_file), "cannot write"));
  return {};
}

Result<Plan> load_plan(const Staging& staging) {
  auto plan =
      stored::decode<Plan>(stored::plan, TRY(read_beneath(staging.folder(), plan_file, 2 * GiB)), "its plan");
  if (plan && !is_sound(plan->changes)) return fail("its plan is damaged");
  return plan;
}

}  // namespace mayfly::writeback
