#include "agent/mounts/changes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "agent/mounts/change_stream.h"
#include "agent/mounts/known_files.h"
#include "agent/mounts/origins.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/sparse.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly::agent {
namespace {

using Status = struct stat;

constexpr std::size_t chunk_bytes = 256 * KiB;
constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;

class ChangeWriter {
 public:
  explicit ChangeWriter(int socket) : socket_(socket), pending_(change_stream_magic) {}

  Result<> record(ChangeKind kind, std::string_view path, const Status& status = {},
                  std::string_view text = {}) {
    pending_ += bytes_of(ChangeHeader{
        kind, static_cast<std::uint16_t>(status.st_mode & 07777), static_cast<std::uint16_t>(path.size()),
        static_cast<std::uint16_t>(text.size()), status.st_mtim.tv_sec, status.st_mtim.tv_nsec});
    pending_.append(path).append(text);
    return flush_if_full();
  }

  // Stops at `size`, so that a task that is still appending cannot hold the stream open.
  Result<> content(int file, std::uint64_t size) {
    for (std::uint64_t at = 0; at < size;) {
      const auto [start, stop] = next_data(file, at, size);
      if (start > at) {
        pending_ += bytes_of(hole_chunk);
        pending_ += bytes_of(start - at);
      }
      for (at = start; at < stop;) {
        chunk_.resize(std::min<std::size_t>(stop - at, chunk_bytes));
        const ssize_t count =
            TEMP_FAILURE_RETRY(::pread(file, chunk_.data(), chunk_.size(), static_cast<off_t>(at)));
        pending_ += bytes_of(count < 0 ? unreadable_chunk : static_cast<std::uint32_t>(count));
        if (count <= 0) return {};
        pending_.append(chunk_, 0, count);
        at += count;
        TRY(flush_if_full());
      }
    }
    pending_ += bytes_of(std::uint32_t{0});
    return {};
  }

  Result<> flush() {
    auto sent = send_all(socket_, pending_);
    pending_.clear();
    return sent;
  }

 private:
  Result<> flush_if_full() { return pending_.size() < chunk_bytes ? Result<>() : flush(); }

  int socket_;
  std::string pending_;
  std::string chunk_;
};

// One folder in each layer; -1 where the layer has none.
struct Layers {
  int merged;
  int lower;
  int upper;
  bool in_place;  // all that the upper folder lacks is as in the lower one
  Origin origin;  // the lower folder that it is filled from: "", or a path and a slash
};

Result<std::optional<Status>> look(int folder, const std::string& name) {
  if (folder < 0) return std::nullopt;
  Status status{};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  if (errno == ENOENT) return std::nullopt;
  return fail_errno("cannot examine {}", name);
}

// Invalid if there is no such folder.
Result<Fd> enter(int folder, const std::string& name) {
  if (folder < 0) return Fd();
  auto opened = open_at(folder, name, folder_flags);
  if (opened) return opened;
  const int code = opened.error().errnum;
  return code == ENOENT || code == ENOTDIR || code == ELOOP ? Fd() : std::move(opened);
}

Result<std::vector<std::string>> names_to_visit(const Layers& layers) {
  if (layers.in_place) return list_directory(".", layers.upper);
  auto names = TRY(list_directory(".", layers.merged));
  if (layers.lower < 0) return names;
  const auto lower = TRY(list_directory(".", layers.lower));
  std::vector<std::string> both;
  std::set_union(names.begin(), names.end(), lower.begin(), lower.end(), std::back_inserter(both));
  return both;
}

class Scanner {
 public:
  Scanner(ChangeWriter& out, int lower_root, std::string_view known = {}, LeftOut left_out = {},
          bool names_only = false, MoveTracker* moves = nullptr)
      : out_(out),
        lower_root_(lower_root),
        known_(known),
        left_out_(std::move(left_out)),
        names_only_(names_only),
        moves_(names_only ? nullptr : moves) {}

  Result<> scan(const Layers& root) {
    TRY(visit_folder(root, ""));
    if (root.upper >= 0 && !linked_inodes_.empty()) TRY(visit_other_names(root.merged, root.lower, ""));
    if (moves_ != nullptr) {
      const auto moves = TRY(moves_->find_moves(root.merged, root.upper, seen_));
      for (const auto& [from, to] : moves) TRY(out_.record(ChangeKind::moved_out, from, {}, to));
    }
    for (const auto& [path, status] : known_links_) {
      const auto first = first_names_.find({status.st_dev, status.st_ino});
      TRY(first == first_names_.end() ? out_.record(ChangeKind::unchanged, path, status)
                                      : out_.record(ChangeKind::hard_link, path, status, first->second));
    }
    return {};
  }

  Result<> scan_entry(int folder, const std::string& name, const std::string& path) {
    return visit({folder, -1, -1, false, std::nullopt}, name, path);
  }

 private:
  Result<> visit_folder(const Layers& layers, const std::string& prefix) {
    const auto names = TRY(names_to_visit(layers));
    for (const auto& name : names) TRY(visit(layers, name, prefix + name));
    return {};
  }

  Result<> visit(const Layers& layers, const std::string& name, const std::string& path) {
    if (path.size() > max_change_path_bytes ||
        static_cast<std::size_t>(std::count(path.begin(), path.end(), '/')) >= max_change_depth) {
      return out_.record(ChangeKind::unsent, std::string_view(path).substr(0, max_change_path_bytes), {},
                         fmt::format("its path is over {} bytes long or {} folders deep",
                                     max_change_path_bytes, max_change_depth));
    }
    const auto now = TRY(look(layers.merged, name));
    const auto before = TRY(look(layers.lower, name));
    if (before) visited_.insert(path);
    if (now && left_out_.covers(path, S_ISDIR(now->st_mode)))
      return out_.record(ChangeKind::left_out, path, {}, S_ISDIR(now->st_mode) ? "/" : "");
    if (names_only_ && !(now && (S_ISDIR(now->st_mode) || name == ignore_file_name)))
      return now && !before ? out_.record(ChangeKind::left_out, path) : Result<>();
    const bool stays_a_folder = before && now && S_ISDIR(before->st_mode) && S_ISDIR(now->st_mode);
    if (before && !stays_a_folder && !names_only_) TRY(note_replaced(layers.lower, name, path, *before));
    if (!now) return before ? out_.record(ChangeKind::removed, path) : Result<>();
    if (moves_ != nullptr) moves_->note(layers.merged, name, path, &seen_);
    if (!S_ISDIR(now->st_mode)) {
      auto origin = S_ISREG(now->st_mode) ? file_origin(layers.upper, layers.origin, name) : std::nullopt;
      if (!origin && layers.upper >= 0 && before &&
          is_plain_copy(layers.upper, *now, layers.lower, *before, name))
        origin = path;
      return send_leaf(layers.merged, name, path, *now, origin);
    }

    const Fd merged = TRY(enter(layers.merged, name));
    if (!merged) return {};
    const Fd lower = TRY(enter(layers.lower, name));
    const Fd upper = TRY(enter(layers.upper, name));
    const auto origin = folder_origin(upper.get(), layers.origin, name);
    const bool in_place = layers.in_place && lower && upper && merges_in_place(upper.get());
    if (in_place) partly_visited_.insert(path);
    TRY(out_.record(ChangeKind::directory, path, names_only_ ? Status() : *now));
    return visit_folder({merged.get(), lower.get(), upper.get(), in_place, origin}, path + "/");
  }

  Result<> send_leaf(int folder, const std::string& name, const std::string& path, const Status& status,
                     const Origin& origin) {
    if (S_ISLNK(status.st_mode)) {
      std::string target(max_change_path_bytes, '\0');
      target.resize(TRY(
          check(::readlinkat(folder, name.c_str(), target.data(), target.size()), "cannot read {}", path)));
      return out_.record(ChangeKind::symlink, path, status, target);
    }
    if (!S_ISREG(status.st_mode)) return out_.record(ChangeKind::special, path, status);
    const auto file = open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!file && file.error().errnum == ENOENT) return {};
    if (!file) return out_.record(ChangeKind::unsent, path, {}, errno_text(file.error().errnum));
    const auto opened = TRY(status_of(file->get(), path));
    // The host would log any read of its disk as the task's, so such a file is not hashed.
    const bool is_on_disk = origin && has_lower_content(file->get(), lower_root_, *origin);
    if (!is_on_disk && known_.has(path, opened, file->get())) {
      if (opened.st_nlink == 1) return out_.record(ChangeKind::unchanged, path, opened);
      known_links_.emplace_back(path, opened);
      return {};
    }
    if (opened.st_nlink > 1) {
      const auto [first, is_first] = first_names_.try_emplace({opened.st_dev, opened.st_ino}, path);
      if (!is_first) return out_.record(ChangeKind::hard_link, path, opened, first->second);
    }
    if (is_on_disk) return out_.record(ChangeKind::moved, path, opened, *origin);
    TRY(out_.record(ChangeKind::file, path, opened));
    return out_.content(file->get(), opened.st_size);
  }

  // A write through one name of a lower file shows through all its names, but only that one enters the
  // upper layer, and the task may have removed or moved it since.
  Result<> note_replaced(int lower, const std::string& name, const std::string& path, const Status& status) {
    if (S_ISREG(status.st_mode) && status.st_nlink > 1) linked_inodes_.insert(status.st_ino);
    if (moves_ != nullptr) moves_->note_gone(status, path);
    if (!S_ISDIR(status.st_mode)) return {};
    const Fd folder = TRY(open_at(lower, name, folder_flags));
    const auto names = TRY(list_directory(".", folder.get()));
    for (const auto& inner : names) {
      if (const auto found = TRY(look(folder.get(), inner)))
        TRY(note_replaced(folder.get(), inner, fmt::format("{}/{}", path, inner), *found));
    }
    return {};
  }

  // The one walk of the whole lower layer, made only if a file with several names was touched.
  Result<> visit_other_names(int merged, int lower, const std::string& prefix) {
    const auto names = TRY(list_directory(".", lower));
    for (const auto& name : names) {
      const std::string path = prefix + name;
      const bool visited = visited_.contains(path);
      if (visited && !partly_visited_.contains(path)) continue;
      const auto before = TRY(look(lower, name));
      if (!before || !(S_ISDIR(before->st_mode) || linked_inodes_.contains(before->st_ino))) continue;
      const auto now = TRY(look(merged, name));
      if (!now || (now->st_mode & S_IFMT) != (before->st_mode & S_IFMT)) continue;
      if (left_out_.covers(path, S_ISDIR(now->st_mode))) continue;
      if (S_ISDIR(now->st_mode)) {
        if (!visited) unsent_folders_.emplace_back(path, *now);
        const Fd merged_folder = TRY(open_at(merged, name, folder_flags));
        const Fd lower_folder = TRY(open_at(lower, name, folder_flags));
        TRY(visit_other_names(merged_folder.get(), lower_folder.get(), path + "/"));
        if (!visited && !unsent_folders_.empty()) unsent_folders_.pop_back();
        continue;
      }
      for (const auto& [folder, status] : unsent_folders_) {
        TRY(out_.record(ChangeKind::directory, folder, status));
      }
      unsent_folders_.clear();
      TRY(send_leaf(merged, name, path, *now, path));
    }
    return {};
  }

  ChangeWriter& out_;
  int lower_root_;
  KnownFiles known_;
  LeftOut left_out_;
  bool names_only_;
  MoveTracker* moves_;
  MoveTracker::Places seen_;
  // These wait for the end, when it is clear whether the file has also come under a new name.
  std::vector<std::pair<std::string, Status>> known_links_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
  std::set<ino_t> linked_inodes_;         // in the lower layer
  std::set<std::string> visited_;         // paths that the lower layer has
  std::set<std::string> partly_visited_;  // folders of which only the upper layer's names were visited
  std::vector<std::pair<std::string, Status>> unsent_folders_;
};

Result<> end_stream(ChangeWriter& out, Result<> scanned) {
  TRY(scanned ? out.record(ChangeKind::end, "")
              : out.record(ChangeKind::failed, "", {}, scanned.error().message.substr(0, 1024)));
  TRY(out.flush());
  return scanned;
}

}  // namespace

Result<> stream_changes(int merged_dir, int lower_dir, int upper_dir, int socket, std::string_view known,
                        const LeftOut& left_out, bool names_only, MoveTracker* moves) {
  ChangeWriter out(socket);
  const bool is_overlay = upper_dir >= 0;
  const auto origin = is_overlay ? Origin("") : std::nullopt;
  return end_stream(out, Scanner(out, lower_dir, known, left_out, names_only, moves)
                             .scan({merged_dir, lower_dir, upper_dir, is_overlay, origin}));
}

Result<> stream_entry(int folder, const std::string& name, const std::string& sent_as, int socket) {
  ChangeWriter out(socket);
  return end_stream(out, Scanner(out, -1).scan_entry(folder, name, sent_as));
}

}  // namespace mayfly::agent
