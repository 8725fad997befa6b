#include "writeback/set_aside.h"

#include <unistd.h>

#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "workspace/git/names.h"
#include "writeback/placer.h"

namespace mayfly::writeback {
namespace {

// One name at a time, because a guest path may be longer than the kernel takes at once.
Result<Fd> open_folders(int root, std::string_view path, bool create) {
  Fd folder = TRY(open_beneath(root, "", O_RDONLY | O_DIRECTORY));
  for (const auto part : split(path, '/')) {
    const std::string name(part);
    auto inner = open_beneath(folder.get(), name, O_RDONLY | O_DIRECTORY);
    if (!inner && create) {
      ::unlinkat(folder.get(), name.c_str(), 0);
      TRY(check(::mkdirat(folder.get(), name.c_str(), 0777), "cannot create {}", name));
      inner = open_beneath(folder.get(), name, O_RDONLY | O_DIRECTORY);
    }
    folder = TRY(std::move(inner));
  }
  return folder;
}

// Git takes no folder without a HEAD for a repository. Otherwise a shell's prompt could run what a
// withheld config names, as soon as the user went to look at it.
std::string inert_path(const std::string& path) {
  return fold_name(name_of(path)) == "head" ? path + ".withheld" : path;
}

class Shelf {
 public:
  Shelf(const Aside& aside, int root, int staging)
      : aside_(aside),
        root_(root),
        placer_(staging, root, aside.inert ? Placer::Way::copy : Placer::Way::link) {
    const std::string listed = read_beneath(root, deletions_file, GiB).value_or("");
    for (const auto line : split_lines(listed)) deleted_.emplace(line);
  }

  Result<> put(const std::string& in_guest, const Change& change) {
    unlist(in_guest);
    const std::string path = aside_.inert ? inert_path(in_guest.substr(1)) : in_guest.substr(1);
    if (aside_.only_adds && status_beneath(root_, path)) return {};
    if (change.after->is_directory()) {
      const Fd folder = TRY(open_folders(root_, in_guest.substr(1), true));
      // Whoever reviews it must be able to look inside, and to throw it away.
      ::fchmod(folder.get(), change.after->mode | S_IRWXU);
      return {};
    }
    if (change.after->kind != Kind::symlink && change.content.empty()) return {};
    const Fd folder = TRY(open_folders(root_, folder_of(path), true));
    const std::string name(name_of(path));
    TRY(remove_tree(name, folder.get()));
    if (!aside_.inert) return placer_.place(change, path);
    if (change.after->kind == Kind::symlink) {
      const Fd file = TRY(open_at(folder.get(), name, O_WRONLY | O_CREAT | O_EXCL));
      return write_all(file.get(), change.after->target);
    }
    return placer_.place(
        {.after = Node{.mode = 0600, .mtime = change.after->mtime}, .content = change.content}, path);
  }

  Result<> remove(const std::string& in_guest, const Change& change, bool is_in_source) {
    if (is_in_source)
      list_changed_ |=
          deleted_.insert(printable(in_guest) + (change.before->is_directory() ? "/" : "")).second;
    const auto above = open_folders(root_, folder_of(in_guest.substr(1)), false);
    return above && !aside_.only_adds ? remove_tree(std::string(name_of(in_guest)), above->get())
                                      : Result<>();
  }

  // A folder stays if it holds something else, and those above go once they are empty.
  void take_back(const std::string& in_guest) {
    unlist(in_guest);
    std::string_view path = std::string_view(in_guest).substr(1);
    for (bool is_first = true; !path.empty(); path = folder_of(path), is_first = false) {
      const auto above = open_folders(root_, folder_of(path), false);
      const std::string name(name_of(path));
      if (!above || (::unlinkat(above->get(), name.c_str(), AT_REMOVEDIR) != 0 &&
                     (!is_first || ::unlinkat(above->get(), name.c_str(), 0) != 0)))
        return;
    }
  }

  Result<> write_list() const {
    if (!list_changed_) return {};
    if (deleted_.empty()) return remove_tree(deletions_file, root_);
    std::string text;
    for (const auto& line : deleted_) text += line + "\n";
    const std::string draft = fmt::format(".{}", deletions_file);
    const Fd file = TRY(open_at(root_, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0666));
    TRY(write_all(file.get(), text));
    TRY(check(::renameat(root_, draft.c_str(), root_, deletions_file), "cannot write {}", deletions_file));
    return {};
  }

 private:
  void unlist(const std::string& in_guest) {
    list_changed_ |= deleted_.erase(printable(in_guest)) + deleted_.erase(printable(in_guest) + "/") > 0;
  }

  const Aside& aside_;
  int root_;
  Placer placer_;
  std::set<std::string> deleted_;
  bool list_changed_ = false;
};

}  // namespace

Result<> set_aside(const Aside& aside, const Mount& mount, const Staging& staging, const Changes& changes) {
  const Fd root = TRY(open_file(aside.folder, O_RDONLY | O_DIRECTORY));
  Shelf shelf(aside, root.get(), staging.folder());
  Result<> status;
  for (const auto& [path, change] : changes) {
    if (change.incidental || !aside.takes(path, change)) continue;
    const std::string in_guest = mount.guest_path(path);
    const auto done = failpoint("keep").and_then([&, &path = path, &change = change] {
      if (change.after) return shelf.put(in_guest, change);
      return shelf.remove(in_guest, change, !aside.is_in_source || aside.is_in_source(path));
    });
    if (status && !done) status = in_context(in_guest, done.error());
  }
  TRY(shelf.write_list());
  return status;
}

Result<> take_back(const std::string& folder, const Mount& mount, const std::set<std::string>& paths) {
  if (paths.empty()) return {};
  const Fd root = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  const Aside aside{folder};
  Shelf shelf(aside, root.get(), -1);
  for (auto path = paths.rbegin(); path != paths.rend(); ++path) shelf.take_back(mount.guest_path(*path));
  return shelf.write_list();
}

}  // namespace mayfly::writeback
