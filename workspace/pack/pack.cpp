#include "workspace/pack/pack.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "lib/base/sha256.h"
#include "lib/base/writers.h"
#include "lib/git/index.h"
#include "rootfs/erofs_format.h"
#include "rootfs/erofs_writer.h"
#include "workspace/git/config.h"
#include "workspace/git/names.h"
#include "workspace/pack/credentials.h"
#include "workspace/pack/file_table.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

using rootfs::erofs::block_size;

constexpr std::size_t max_settings_bytes = MiB;
constexpr std::size_t max_index_list_bytes = 4000;

Failure changed_meanwhile(std::string_view path) {
  return Failure(Error{.message = fmt::format("{} keeps changing while it is read", path),
                       .hint = "stop what writes to it, or leave it out with --exclude",
                       .errnum = EAGAIN});
}

Result<> read_part(int file, std::span<char> buffer, std::string_view path) {
  const auto read = read_exact(file, buffer);
  if (read) return {};
  return read.error().errnum == EPIPE ? changed_meanwhile(path) : in_context(path, read.error());
}

// A write through a mapping moves a file's times only if its page was clean, and the kernel may leave a page
// dirty for a while. So a file that was changed lately, and is still open for writing, is flushed.
void notice_later_writes(int file, const Status& status) {
  constexpr time_t longest_dirty_seconds = 120;
  if (::time(nullptr) - status.st_ctime > longest_dirty_seconds || status.st_size == 0) return;
  if (is_open_for_writing(file, true)) ::fdatasync(file);
}

rootfs::Attributes attributes_of(mode_t mode, timespec mtime) {
  return {.mode = mode & 07777, .mtime = mtime};
}

// Which entries of a mount's earlier disk may stay as they are.
struct Reuse {
  static constexpr std::size_t none = SIZE_MAX;

  std::vector<std::size_t> nodes;  // for each entry of the scan, the earlier node that stays, or `none`
  std::vector<std::string> stale;  // paths to take off the disk
};

// What the guest gets of these depends on other files, such as the caller's own git config.
bool is_always_rewritten(GitRole role) {
  return role == GitRole::config || role == GitRole::pointer || role == GitRole::back_pointer;
}

// Without an earlier packing, nothing stays.
Reuse plan_reuse(const Scan& scan, const Packing& earlier) {
  const auto& nodes = earlier.manifest.nodes;
  std::unordered_map<std::string_view, std::size_t> places(nodes.size());
  for (std::size_t at = 0; at < nodes.size(); ++at) places.emplace(nodes[at].first, at);

  Reuse reuse;
  reuse.nodes.reserve(scan.entries.size());
  std::vector<bool> stays(nodes.size());
  std::unordered_set<std::uint64_t> relinked;
  for (const ScanEntry& entry : scan.entries) {
    const auto place = places.find(entry.path);
    const std::size_t at = place == places.end() ? Reuse::none : place->second;
    // A file that entered in part is read again, which also names it as withheld again.
    const bool is_same = at != Reuse::none && earlier.stamps[at] == entry.stamp &&
                         !is_always_rewritten(entry.role) && !earlier.manifest.withheld.contains(entry.path);
    reuse.nodes.push_back(is_same ? at : Reuse::none);
    if (!is_same && entry.has_other_names) relinked.insert(entry.stamp.inode);
    if (at != Reuse::none) stays[at] = is_same || (S_ISDIR(entry.mode) && nodes[at].second.is_directory());
  }
  // A folder's rename gives a file a new path and no new stamp. All its names are packed again, to stay
  // linked.
  for (std::size_t index = 0; index < reuse.nodes.size(); ++index) {
    const ScanEntry& entry = scan.entries[index];
    if (reuse.nodes[index] != Reuse::none && entry.has_other_names && relinked.contains(entry.stamp.inode))
      stays[std::exchange(reuse.nodes[index], Reuse::none)] = false;
  }
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (!stays[at]) reuse.stale.push_back(nodes[at].first);
  }
  return reuse;
}

class Packer {
 public:
  Packer(const Mount& mount, int root, const Scan& scan, const GitContext& git, int disk)
      : mount_(mount),
        root_(root),
        scan_(scan),
        disk_(disk),
        writer_(disk),
        context_(git),
        git_(mount, git, manifest_,
             is_for_guest() ? GitView::OwnFiles([this] { return own_files(); }) : nullptr) {}

  Result<Packing> run(std::optional<Packing> earlier) {
    if (is_for_guest()) writer_.keep_files_apart();
    if (earlier) {
      TRY(remove_file_table(disk_));
      TRY(writer_.amend());
      earlier_ = *std::move(earlier);
    }
    const Reuse reuse = plan_reuse(scan_, earlier_);
    for (const auto& path : reuse.stale) TRY(writer_.remove(path));
    manifest_.withheld = scan_.withheld;
    manifest_.nodes.reserve(scan_.entries.size());
    for (std::size_t at = 0; at < scan_.entries.size(); ++at) {
      if (scan_.entries[at].role != GitRole::index) TRY(take(scan_.entries[at], reuse.nodes[at]));
    }
    for (const MountPoint& point : mount_.nested) TRY(add_mount_point(point));
    // An index marks the files that are withheld from its work tree, and has their inode numbers. Those of a
    // file that stays on this disk stay too, and one that has changed gets a number that was never used.
    const bool keeps_indexes = manifest_.withheld == earlier_.manifest.withheld &&
                               manifest_.checkouts == earlier_.manifest.checkouts && context_.linked.empty();
    for (std::size_t at = 0; at < scan_.entries.size(); ++at) {
      const ScanEntry& entry = scan_.entries[at];
      if (entry.role != GitRole::index) continue;
      if (!keeps_indexes) TRY(writer_.remove(entry.path));
      TRY(take(entry, keeps_indexes ? reuse.nodes[at] : Reuse::none));
    }
    TRY(writer_.finish());
    stamps_.resize(manifest_.nodes.size());
    first_blocks_.resize(manifest_.nodes.size());
    if (is_for_guest()) TRY(append_file_table(disk_, list_blocks()));
    return Packing{std::move(manifest_), std::move(stamps_), std::move(first_blocks_)};
  }

 private:
  bool is_for_guest() const { return scan_.purpose == ScanFor::guests_disk; }

  PackedFiles own_files() {
    return {root_, scan_, [this](std::string_view path) { return writer_.inode_number(path).value_or(0); }};
  }

  // Of the newest node.
  void note_first_block(std::uint32_t block) {
    first_blocks_.resize(manifest_.nodes.size());
    first_blocks_.back() = block;
  }

  std::vector<FileBlocks> list_blocks() const {
    std::vector<FileBlocks> files;
    for (std::size_t at = 0; at < manifest_.nodes.size(); ++at) {
      const auto& [path, node] = manifest_.nodes[at];
      const std::uint64_t count = (node.size + block_size - 1) / block_size;
      if (node.kind == Kind::file && count > 0)
        files.push_back({mount_.single_file ? single_file_name : std::string_view(path), first_blocks_[at],
                         static_cast<std::uint32_t>(count)});
    }
    return files;
  }

  // Lists as many as fit in the attribute.
  std::string list_indexes() const {
    std::string list;
    for (const ScanEntry& entry : scan_.entries) {
      if (entry.role == GitRole::index && list.size() + entry.path.size() < max_index_list_bytes)
        list += entry.path + '\0';
    }
    return list;
  }

  // An entry adds no node if it is withheld, and several if it is a git config with files of rules beside it.
  // Only the first node gets a stamp.
  Result<> take(const ScanEntry& entry, std::size_t earlier_node) {
    if (entry.role == GitRole::folder) git_.note_git_folder(entry);
    stamps_.resize(manifest_.nodes.size());
    if (earlier_node == Reuse::none) {
      TRY(add(entry));
    } else {
      manifest_.nodes.push_back(std::move(earlier_.manifest.nodes[earlier_node]));
      note_first_block(earlier_.first_blocks[earlier_node]);
    }
    if (manifest_.nodes.size() > stamps_.size() && entry.settled_at <= began_) stamps_.push_back(entry.stamp);
    return {};
  }

  Result<> add(const ScanEntry& entry) {
    if (S_ISREG(entry.mode)) return add_file(entry);
    auto attributes = attributes_of(entry.mode, entry.mtime);
    if (entry.path.empty() && scan_.has_git && is_for_guest())
      attributes.xattrs[git_indexes_attribute] = list_indexes();
    if (S_ISDIR(entry.mode)) {
      const Node node{Kind::directory, safe_mode(Kind::directory, entry.mode), entry.mtime};
      if (!entry.path.empty()) manifest_.nodes.emplace_back(entry.path, node);
      return writer_.add_directory(entry.path, attributes);
    }
    const auto target = link_beneath(root_, entry.path);
    if (!target) return changed_meanwhile(entry.path);
    manifest_.nodes.emplace_back(entry.path, symlink_node(*target, entry.mtime));
    return writer_.add_symlink(entry.path, attributes, *target);
  }

  Result<> add_file(const ScanEntry& entry) {
    const auto file = open_beneath(root_, entry.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (!file) {
      const int code = file.error().errnum;
      if (code == EACCES || code == EPERM) return withhold(entry, Reason::unreadable);
      return code == ENOENT ? Result<>() : Failure(file.error());
    }
    const auto status = TRY(status_of(file->get(), entry.path));
    if (!S_ISREG(status.st_mode)) return changed_meanwhile(entry.path);
    if (is_for_guest()) notice_later_writes(file->get(), status);
    if (entry.role != GitRole::none) return add_git_file(entry, file->get(), status);

    start_.resize(std::min<std::size_t>(status.st_size, key_search_bytes));
    TRY(read_part(file->get(), start_, entry.path));
    if (!entry.included && is_private_key(name_of(entry.path), start_))
      return withhold(entry, Reason::credential);
    if (!entry.included && may_hold_tokens(name_of(entry.path)))
      return add_settings(entry, file->get(), status);
    if (status.st_nlink > 1) {
      const auto [first, is_first] =
          linked_.try_emplace({status.st_dev, status.st_ino}, manifest_.nodes.size());
      if (!is_first) {
        auto [first_path, node] = manifest_.nodes[first->second];
        manifest_.nodes.emplace_back(entry.path, std::move(node));
        note_first_block(first_blocks_[first->second]);
        return writer_.add_hard_link(entry.path, first_path);
      }
    }
    return copy_content(entry, file->get(), status);
  }

  // The file has been read as far as start_ goes.
  Result<> copy_content(const ScanEntry& entry, int file, const Status& status) {
    Sha256 hash;
    std::string_view start = start_;
    const auto source = [&](std::span<char> buffer) -> Result<> {
      const std::size_t known = start.copy(buffer.data(), buffer.size());
      start.remove_prefix(known);
      TRY(read_part(file, buffer.subspan(known), entry.path));
      hash.update({buffer.data(), buffer.size()});
      return {};
    };
    TRY(writer_.add_file(mount_.single_file ? single_file_name : entry.path,
                         attributes_of(status.st_mode, status.st_mtim), status.st_size, source));
    add_node(entry.path, status, status.st_size, hash.finish());
    note_first_block(writer_.newest_first_block());
    return {};
  }

  // The file has been read as far as start_ goes.
  Result<> add_settings(const ScanEntry& entry, int file, const Status& status) {
    const auto rest = read_to_end(file, max_settings_bytes);
    if (!rest) return withhold(entry, Reason::credential);
    const std::string content = without_tokens(start_ + *rest);
    if (content != start_ + *rest) manifest_.withheld[entry.path] = {Reason::tokens, true};
    return add_text(entry.path, status, content);
  }

  Result<> add_git_file(const ScanEntry& entry, int file, Status status) {
    auto original =
        read_to_end(file, entry.role == GitRole::config ? max_git_config_bytes : max_git_index_bytes);
    if (!original) return in_context(entry.path, original.error());
    Node node{.mtime = status.st_mtim};
    const std::string content = git_.rewrite(entry, *std::move(original), node);
    status.st_mtim = node.mtime;
    TRY(add_text(entry.path, status, content, std::move(node)));
    if (name_of(entry.path) != "config" || entry.role != GitRole::config) return {};
    for (const auto name : {guest_attributes_file, guest_excludes_file}) {
      const auto& files = context_.host.git_files;
      const auto rules = files.find(join_path(folder_of(entry.path), name));
      if (rules != files.end()) TRY(add_text(rules->first, status, rules->second));
    }
    return {};
  }

  Result<> add_text(const std::string& path, const Status& status, std::string_view content, Node node = {}) {
    add_node(path, status, content.size(), sha256(content), std::move(node));
    TRY(writer_.add_file(mount_.single_file ? single_file_name : path,
                         attributes_of(status.st_mode, status.st_mtim), content));
    note_first_block(writer_.newest_first_block());
    return {};
  }

  void add_node(const std::string& path, const Status& status, std::uint64_t size, std::string hash,
                Node node = {}) {
    node.mode = safe_mode(Kind::file, status.st_mode);
    node.mtime = status.st_mtim;
    node.size = size;
    node.sha256 = std::move(hash);
    manifest_.nodes.emplace_back(path, std::move(node));
  }

  // A mount point need not exist on the host, so it goes on the disk but not among the manifest's nodes.
  Result<> add_mount_point(const MountPoint& point) {
    TRY(writer_.look_up(point.path));
    for (auto above = folder_of(point.path); !above.empty(); above = folder_of(above)) {
      const auto* node = writer_.tree().find(above);
      if (node != nullptr && !node->is_directory()) {
        return fail("{} must be a folder, to hold the mount at {}", above, mount_.guest_path(point.path));
      }
    }
    manifest_.withheld[point.path] = {Reason::mount_point};
    return point.is_file ? writer_.add_file(point.path, {}, "") : writer_.add_directory(point.path, {});
  }

  Result<> withhold(const ScanEntry& entry, Reason reason) {
    manifest_.withheld[entry.path] = {reason};
    return {};
  }

  const Mount& mount_;
  int root_;
  const Scan& scan_;
  int disk_;
  rootfs::ErofsWriter writer_;
  const std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  Packing earlier_;
  Manifest manifest_;
  std::vector<Stamp> stamps_;
  std::vector<std::uint32_t> first_blocks_;
  const GitContext& context_;
  GitView git_;
  std::map<std::pair<dev_t, ino_t>, std::size_t> linked_;  // → the first name's place in the nodes
  std::string start_;
};

}  // namespace

Result<Packing> pack_mount(const Mount& mount, int root, const Scan& scan, const GitContext& git, int disk,
                           std::optional<Packing> earlier) {
  return Packer(mount, root, scan, git, disk).run(std::move(earlier));
}

}  // namespace mayfly::workspace
