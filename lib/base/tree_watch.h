// Watches a folder and the folders in it with inotify(7), which by itself watches only one at a time.
#pragma once

#include <sys/inotify.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly {

class TreeWatch {
 public:
  struct Event {
    std::uint32_t mask = 0;  // with IN_Q_OVERFLOW, events were lost, and the path is empty
    std::string path;        // from the root
  };
  // Whether to watch a folder beneath the root.
  using Enters = std::function<bool(const std::string& folder)>;

  // Fails with ENOSPC if the user has no watches left, and take() does too.
  static Result<TreeWatch> start(std::string root, Enters enters);

  // Readable while there are events.
  int fd() const { return inotify_.get(); }
  // False once the root is gone.
  bool has_folders() const { return !folders_.empty(); }

  // Does not wait. A new folder may have been filled before its watch began, so what is found in one is
  // reported as created.
  Result<std::vector<Event>> take();
  // Stops watching this folder and those in it.
  void leave(const std::string& folder);

 private:
  Result<> add(const std::string& folder, std::vector<Event>* found);
  Result<> note(const inotify_event& event, std::vector<Event>& events);

  std::string root_;
  Enters enters_;
  Fd inotify_;
  std::map<int, std::string> folders_;  // by watch: empty for the root, or else with a slash at the end
  std::map<std::string, int> watches_;  // the reverse
};

}  // namespace mayfly
