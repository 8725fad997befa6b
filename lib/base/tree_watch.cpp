#include "lib/base/tree_watch.h"

#include <dirent.h>
#include <sys/ioctl.h>

#include <array>
#include <memory>

namespace mayfly {
namespace {

// A write through a mapping raises no event of its own, but closing the file afterwards does.
constexpr std::uint32_t watched =
    IN_CREATE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE | IN_DELETE | IN_ATTRIB | IN_ONLYDIR;

}  // namespace

Result<TreeWatch> TreeWatch::start(std::string root, Enters enters) {
  TreeWatch self;
  self.root_ = std::move(root);
  self.enters_ = std::move(enters);
  self.inotify_ = TRY(own(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "cannot watch files"));
  TRY(self.add("", nullptr));
  return self;
}

Result<> TreeWatch::add(const std::string& folder, std::vector<Event>* found) {
  const bool is_root = folder.empty();
  if (!is_root && !enters_(folder)) return {};
  const std::string path = is_root ? root_ : root_ + "/" + folder;
  const int watch = ::inotify_add_watch(fd(), path.c_str(), watched | (is_root ? 0 : IN_DONT_FOLLOW));
  if (watch < 0 && !is_root && (errno == ENOTDIR || errno == ENOENT || errno == EACCES)) return {};
  const std::string prefix = is_root ? "" : folder + "/";
  folders_[TRY(check(watch, "cannot watch {}", path))] = prefix;
  watches_[prefix] = watch;

  // The entries' types spare a system call for each file.
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(::opendir(path.c_str()), ::closedir);
  while (const dirent* entry = entries ? ::readdir(entries.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    const std::string inner = prefix + entry->d_name;
    if (found != nullptr) found->push_back({IN_CREATE, inner});
    if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) TRY(add(inner, found));
  }
  return {};
}

void TreeWatch::leave(const std::string& folder) {
  const std::string prefix = folder + "/";
  for (auto it = watches_.lower_bound(prefix); it != watches_.end() && it->first.starts_with(prefix);
       it = watches_.erase(it)) {
    // A folder that was moved may be watched under its new name already.
    const auto known = folders_.find(it->second);
    if (known == folders_.end() || known->second != it->first) continue;
    ::inotify_rm_watch(fd(), it->second);
    folders_.erase(known);
  }
}

Result<> TreeWatch::note(const inotify_event& event, std::vector<Event>& events) {
  if ((event.mask & IN_Q_OVERFLOW) != 0) events.push_back({event.mask, ""});
  if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
  const auto folder = folders_.find(event.wd);
  if (folder == folders_.end() || event.len == 0) return {};
  const std::string path = folder->second + event.name;
  events.push_back({event.mask, path});
  if ((event.mask & IN_ISDIR) == 0) return {};
  if ((event.mask & (IN_MOVED_FROM | IN_DELETE)) != 0) leave(path);
  if ((event.mask & (IN_CREATE | IN_MOVED_TO)) != 0) return add(path, &events);
  // A new mode may have made it readable.
  return watches_.contains(path + "/") || (event.mask & IN_ATTRIB) == 0 ? Result<>() : add(path, nullptr);
}

Result<std::vector<TreeWatch::Event>> TreeWatch::take() {
  std::vector<Event> events;
  alignas(inotify_event) std::array<char, 8192> buffer;
  // Only what waits now is read, so that a busy writer cannot keep the caller here.
  int left = 0;
  TRY(check(::ioctl(fd(), FIONREAD, &left), "cannot read the changes to {}", root_));
  while (left > 0) {
    const std::size_t size = TRY(read_some(fd(), buffer));
    left -= static_cast<int>(size);
    for (std::size_t at = 0; at < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
      at += sizeof event + event.len;
      TRY(note(event, events));
    }
  }
  return events;
}

}  // namespace mayfly
