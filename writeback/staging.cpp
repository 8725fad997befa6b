#include "writeback/staging.h"

#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/failpoint.h"
#include "workspace/content.h"

namespace mayfly::writeback {

Result<Staging::NewFile> Staging::add() {
  std::string name = std::to_string(count_);
  auto file = open_at(folder(), name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file && make_room(file.error())) file = open_at(folder(), name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file) return in_context(path(), file.error());
  ++count_;
  return NewFile{std::move(name), *std::move(file)};
}

Result<std::string> Staging::add_file(std::string_view content) {
  auto [name, file] = TRY(add());
  TRY(write_all(file.get(), content));
  TRY(check(::close(file.release()), "{}: cannot write", path()));
  return name;
}

Result<> Staging::write(NewFile& file, const std::function<Result<>(int file)>& step) {
  auto done = failpoint("stage").and_then([&] { return step(file.file.get()); });
  if (!done && make_room(done.error())) {
    file.file = TRY(open_at(folder(), file.name, O_WRONLY));
    done = step(file.file.get());
  }
  return done ? done : in_context(path(), done.error());
}

void Staging::settle() {
  struct statfs disk {};
  const std::uint64_t wanted = std::max(allowance_.bytes, MiB) + allowance_.entries * KiB;
  if (count_ > 0 && ::fstatfs(folder(), &disk) == 0 && disk.f_bavail * disk.f_bsize < wanted)
    make_room({.errnum = ENOSPC});
  make_spare_ = {};
}

bool Staging::make_room(const Error& error) {
  if (!make_spare_ || (error.errnum != ENOSPC && error.errnum != EDQUOT)) return false;
  auto spare = std::exchange(make_spare_, {})();
  if (!spare) return false;
  const bool copied = copy_to(*spare).has_value();
  if (copied) std::swap(place_, *spare);
  for (std::size_t number = 0; number < count_; ++number)
    ::unlinkat(spare->folder.get(), std::to_string(number).c_str(), 0);
  return copied;
}

Result<> Staging::copy_to(const Place& spare) const {
  for (std::size_t number = 0; number < count_; ++number) {
    const std::string name = std::to_string(number);
    const Fd from = TRY(open_at(folder(), name, O_RDONLY));
    TRY(copy_file(from.get(), TRY(open_at(spare.folder.get(), name, O_WRONLY | O_CREAT | O_EXCL))));
  }
  return {};
}

}  // namespace mayfly::writeback
