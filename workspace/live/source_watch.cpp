#include "workspace/live/source_watch.h"

#include <fcntl.h>

#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

bool is_withheld_whole(const Manifest& manifest, std::string_view path) {
  const auto found = manifest.withheld.find(path);
  return found != manifest.withheld.end() && !found->second.in_part &&
         found->second.reason != Reason::unreadable;
}

}  // namespace

void SourceWatch::Suspects::add(const Suspects& other) {
  is_everything |= other.is_everything;
  for (const auto& [path, is_replaced] : other.paths) paths[path] |= is_replaced;
}

bool SourceWatch::enters(const std::string& folder) {
  if (packed_.mount.single_file || name_of(folder).starts_with(journal_prefix)) return false;
  if (is_withheld_whole(packed_.manifest, folder)) {
    skipped_.insert(folder);
    return false;
  }
  // inotify does not see what another machine writes.
  const auto opened = open_beneath(packed_.root.get(), folder, O_PATH | O_DIRECTORY);
  is_hopeless_ |= opened && is_on_network_filesystem(opened->get());
  return !is_hopeless_;
}

void SourceWatch::start() {
  watch_.reset();
  skipped_.clear();
  is_hopeless_ |= is_on_network_filesystem(packed_.root.get());
  if (is_hopeless_) return;
  auto watch = TreeWatch::start(packed_.mount.root(), std::bind_front(&SourceWatch::enters, this));
  if (!watch) return give_up(watch.error());
  watch_ = *std::move(watch);
}

// The watches that it has go too, since the user's other programs need some.
void SourceWatch::give_up(const Error& error) {
  watch_.reset();
  if (error.errnum != ENOSPC && error.errnum != EMFILE) return;
  is_hopeless_ = true;
  warning_ = fmt::format(
      "there are too few inotify {0} for {1}, so it is scanned for changes instead, which is slower; "
      "raise the sysctl fs.inotify.max_user_{0}",
      error.errnum == ENOSPC ? "watches" : "instances", packed_.mount.host);
}

SourceWatch::Suspects SourceWatch::take() {
  const auto events = watch_ ? watch_->take() : std::vector<TreeWatch::Event>();
  if (!events) give_up(events.error());
  Suspects suspects{.is_everything = !watch_ || !watch_->has_folders() || is_hopeless_};
  for (const auto& [mask, path] : events.value_or(std::vector<TreeWatch::Event>())) {
    suspects.is_everything |= (mask & IN_Q_OVERFLOW) != 0;
    const bool is_replaced = (mask & (IN_CREATE | IN_DELETE | IN_MOVE)) != 0;
    // A write to an ignored file, such as a log, changes nothing for the guest.
    const auto withheld = packed_.manifest.withheld.find(path);
    const bool stays_out =
        !is_replaced && withheld != packed_.manifest.withheld.end() &&
        (withheld->second.reason == Reason::excluded || withheld->second.reason == Reason::ignored);
    const bool is_ours = packed_.mount.single_file ? path == name_of(packed_.mount.host)
                                                   : !name_of(path).starts_with(journal_prefix);
    if (is_ours && !stays_out) suspects.paths[path] |= is_replaced;
  }
  if (suspects.is_everything) start();
  return suspects;
}

void SourceWatch::follow_manifest() {
  if (!watch_) return;
  const Manifest& manifest = packed_.manifest;
  for (const auto& [path, why] : manifest.withheld) {
    if (is_withheld_whole(manifest, path) && skipped_.insert(path).second) watch_->leave(path);
  }
  std::erase_if(skipped_, [&](const std::string& path) {
    if (is_withheld_whole(manifest, path)) return false;
    // A folder that is let in now has gone unwatched, so watching starts over.
    const auto status = status_beneath(packed_.root.get(), path);
    if (status && S_ISDIR(status->st_mode)) watch_.reset();
    return true;
  });
}

}  // namespace mayfly::workspace
