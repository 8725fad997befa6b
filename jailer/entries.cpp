#include "jailer/entries.h"

#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/files.h"

namespace mayfly::jailer {

Entries::~Entries() {
  for (; !made_.empty(); made_.pop_back()) {
    const Entry& entry = made_.back();
    struct stat made {};
    struct stat named {};
    if (::fstat(entry.itself.get(), &made) == 0 &&
        ::fstatat(entry.parent.get(), entry.name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        made.st_ino == named.st_ino) {
      ::unlinkat(entry.parent.get(), entry.name.c_str(), S_ISDIR(made.st_mode) ? AT_REMOVEDIR : 0);
    }
  }
}

Result<Fd> Entries::folder(int directory, const std::string& path, mode_t mode) {
  const Fd parent = TRY(parent_of(directory, path));
  const std::string name = file_name(path);
  const bool made = ::mkdirat(parent.get(), name.c_str(), mode) == 0;
  if (!made && errno != EEXIST) return fail_errno("cannot create the folder {}", path);
  Fd opened = TRY(open_at(parent.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  if (made) TRY(adopt(parent.get(), name, opened.get()));
  return opened;
}

Result<Fd> Entries::mount_point(int directory, const std::string& path, bool is_folder) {
  if (is_folder) return folder(directory, path);
  const Fd parent = TRY(parent_of(directory, path));
  const std::string name = file_name(path);
  const bool made = ::mknodat(parent.get(), name.c_str(), S_IFREG | 0400, 0) == 0;
  if (!made && errno != EEXIST) return fail_errno("cannot create {}", path);
  Fd opened = TRY(open_at(parent.get(), name, O_PATH | O_NOFOLLOW));
  const auto status = TRY(status_of(opened.get(), path));
  if (!S_ISREG(status.st_mode)) return fail("{} is in the way, and is not a regular file", path);
  if (made) TRY(adopt(parent.get(), name, opened.get()));
  return opened;
}

Result<> Entries::write(int directory, const std::string& name, std::string_view content) {
  ::unlinkat(directory, name.c_str(), 0);
  const Fd file = TRY(open_at(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0644));
  TRY(adopt(directory, name, file.get()));
  return write_all(file.get(), content);
}

Result<Fd> Entries::parent_of(int directory, const std::string& path) {
  return path.find('/') == std::string::npos ? duplicate(directory) : folder(directory, parent_path(path));
}

Result<> Entries::adopt(int parent, const std::string& name, int itself) {
  Entry entry{.name = name};
  entry.parent = TRY(duplicate(parent));
  entry.itself = TRY(duplicate(itself));
  made_.push_back(std::move(entry));
  return {};
}

}  // namespace mayfly::jailer
