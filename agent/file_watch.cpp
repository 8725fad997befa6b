#include "agent/file_watch.h"

#include <poll.h>
#include <sys/inotify.h>

#include "lib/base/files.h"

namespace mayfly::agent {
namespace {

// A file that is moved shows as `rename` under its old name and as `create` under its new one.
constexpr std::array<std::pair<std::uint32_t, FileChange>, 6> changes{
    {{IN_CREATE | IN_MOVED_TO, FileChange::create},
     {IN_MODIFY, FileChange::write},
     {IN_DELETE, FileChange::remove},
     {IN_MOVED_FROM, FileChange::rename},
     {IN_ATTRIB, FileChange::chmod},
     {IN_Q_OVERFLOW, FileChange::overflow}}};
constexpr std::uint32_t watched = IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB | IN_ONLYDIR;

class Watch {
 public:
  Watch(int socket, const FileRequest& request, Fd inotify)
      : socket_(socket), request_(request), inotify_(std::move(inotify)) {}

  Result<> run() {
    TRY(add("", false));
    TRY(send_frame(socket_, Kind::done));
    alignas(inotify_event) std::array<char, 8192> buffer;
    while (!folders_.empty() && !wait_for(socket_, POLLIN, {no_deadline, inotify_.get()})) {
      const std::size_t size = TRY(read_some(inotify_.get(), buffer));
      for (std::size_t at = 0; at < size;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
        at += sizeof event + event.len;
        TRY(take(event));
      }
    }
    return send_frame(socket_, Kind::done);
  }

 private:
  // `prefix` is empty or ends in a slash. A new folder may have been filled before its watch began, so what
  // is found in one is reported as created.
  Result<> add(const std::string& prefix, bool is_new) {
    std::string path = request_.path + "/" + prefix;
    if (!prefix.empty()) path.pop_back();
    const int watch =
        ::inotify_add_watch(inotify_.get(), path.c_str(), watched | (prefix.empty() ? 0 : IN_DONT_FOLLOW));
    if (watch < 0 && !prefix.empty() && (errno == ENOTDIR || errno == ENOENT)) return {};
    folders_[TRY(check(watch, "cannot watch {}", path))] = prefix;
    if (!request_.recursive) return {};
    const auto names = list_directory(path).value_or(std::vector<std::string>());
    for (const auto& name : names) {
      if (is_new) TRY(send(FileChange::create, prefix + name));
      TRY(add(prefix + name + "/", is_new));
    }
    return {};
  }

  void drop(const std::string& prefix) {
    std::erase_if(folders_, [&](const auto& folder) {
      return folder.second.starts_with(prefix) && ::inotify_rm_watch(inotify_.get(), folder.first) == 0;
    });
  }

  Result<> take(const inotify_event& event) {
    if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
    const auto folder = folders_.find(event.wd);
    const bool is_named = folder != folders_.end() && event.len > 0;
    if (!is_named && (event.mask & IN_Q_OVERFLOW) == 0) return {};
    const std::string path = is_named ? folder->second + event.name : "";
    for (const auto& [mask, change] : changes) {
      if ((event.mask & mask) != 0) TRY(send(change, path));
    }
    if (!request_.recursive || (event.mask & IN_ISDIR) == 0) return {};
    if ((event.mask & IN_MOVED_FROM) != 0) drop(path + "/");
    return (event.mask & (IN_CREATE | IN_MOVED_TO)) != 0 ? add(path + "/", true) : Result<>();
  }

  Result<> send(FileChange change, const std::string& path) const {
    return send_frame(socket_, Kind::entry, encode(FileEvent{change, path}));
  }

  int socket_;
  const FileRequest& request_;
  Fd inotify_;
  std::map<int, std::string> folders_;  // the prefix of each watch
};

}  // namespace

Result<> watch_files(int socket, const FileRequest& request) {
  return Watch(socket, request, TRY(own(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "cannot watch files")))
      .run();
}

}  // namespace mayfly::agent
