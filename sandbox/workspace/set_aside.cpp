#include "sandbox/workspace/set_aside.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "sandbox/workspace/placer.h"

namespace mayfly::workspace {
namespace {

Result<Fd> make_folders(int root, std::string_view path) {
  if (auto folder = open_beneath(root, path, O_RDONLY | O_DIRECTORY); folder || path.empty()) return folder;
  const Fd above = TRY(make_folders(root, folder_of(path)));
  const std::string name(name_of(path));
  ::unlinkat(above.get(), name.c_str(), 0);
  TRY(check(::mkdirat(above.get(), name.c_str(), 0777), "cannot create {}", path));
  return open_beneath(root, path, O_RDONLY | O_DIRECTORY);
}

Result<> put(int root, Placer& placer, const std::string& path, const Change& change) {
  if (change.after->is_directory()) {
    const Fd folder = TRY(make_folders(root, path));
    // Whoever reviews it must be able to look inside, and to throw it away.
    ::fchmod(folder.get(), change.after->mode | S_IRWXU);
    return {};
  }
  const Fd folder = TRY(make_folders(root, folder_of(path)));
  TRY(remove_tree(std::string(name_of(path)), folder.get()));
  return placer.place(change, path);
}

}  // namespace

Result<> set_aside(const std::string& folder, const Mount& mount, const Staging& staging,
                   const Changes& changes, Reason held) {
  TRY(make_directories(folder));
  const Fd root = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  Placer placer(staging, root.get());
  std::string deleted;
  for (const auto& [path, change] : changes) {
    if (change.held != held || change.incidental) continue;
    const std::string in_guest = mount.guest_path(path);
    const std::string aside = in_guest.substr(1);
    if (change.after) {
      if (auto done = put(root.get(), placer, aside, change); !done) return in_context(aside, done.error());
      continue;
    }
    deleted += printable(in_guest) + (change.before->is_directory() ? "/\n" : "\n");
    if (const auto above = open_parent(root.get(), aside))
      TRY(remove_tree(std::string(name_of(aside)), above->get()));
  }
  if (deleted.empty()) return {};
  const Fd list = TRY(open_at(root.get(), "deleted.txt", O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0666));
  return write_all(list.get(), deleted);
}

}  // namespace mayfly::workspace
