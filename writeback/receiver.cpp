#include "writeback/receiver.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include "agent/mounts/change_stream.h"
#include "lib/base/sha256.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "rootfs/erofs_reader.h"
#include "workspace/content.h"

namespace mayfly::writeback {
namespace {

using agent::ChangeHeader;
using agent::ChangeKind;

// What a folder or a small file takes up on the host, as on the guest's own disk.
constexpr std::uint64_t block_bytes = 4096;

class StreamReader {
 public:
  StreamReader(int stream, Deadline deadline)
      : stream_(stream), deadline_(deadline), buffer_(256 * KiB, '\0') {}

  // At least one byte. They last until the next call.
  Result<std::string_view> some(std::size_t most) {
    if (unread_.empty()) unread_ = {buffer_.data(), TRY(read_some(stream_, buffer_, deadline_))};
    if (unread_.empty()) return fail("the guest's stream of changes ended early");
    const auto bytes = unread_.substr(0, most);
    unread_.remove_prefix(bytes.size());
    return bytes;
  }

  Result<std::string> text(std::size_t size) {
    std::string all;
    while (all.size() < size) all += TRY(some(size - all.size()));
    return all;
  }

  template <typename T>
  Result<T> value() {
    std::array<char, sizeof(T)> bytes{};
    TRY(text(bytes.size())).copy(bytes.data(), bytes.size());
    return std::bit_cast<T>(bytes);
  }

 private:
  int stream_;
  Deadline deadline_;
  std::string buffer_;
  std::string_view unread_;
};

bool is_link_text(std::string_view text) {
  return !text.empty() && text.size() <= agent::max_change_path_bytes && text.find('\0') == std::string::npos;
}

// Stops a guest from reaching outside the mount with an absolute path or `..`, from cutting a name short with
// a NUL, and from nesting folders without bound.
bool is_relative_path(std::string_view path) {
  const auto names = split(path, '/');
  return is_link_text(path) && names.size() <= agent::max_change_depth &&
         std::none_of(names.begin(), names.end(), [](std::string_view name) {
           return name.empty() || name == "." || name == ".." || name.size() > NAME_MAX;
         });
}

Failure malformed(std::string_view what, std::string_view path) {
  return fail("the guest's stream of changes has {}: {:.200}", what, path);
}

Result<> set_size(Staging& staging, Staging::NewFile& file, std::uint64_t size) {
  return staging.write(file, [size](int fd) -> Result<> {
    TRY(check(::ftruncate(fd, static_cast<off_t>(size)), "cannot write"));
    return {};
  });
}

class Receiver {
 public:
  Receiver(int stream, Deadline deadline, const PackedMount& packed, Staging& staging, const Versions& known,
           Received& received)
      : reader_(stream, deadline),
        deadline_(deadline),
        packed_(packed),
        staging_(staging),
        allowance_(staging.allowance()),
        known_(known),
        received_(received) {
    // Each entry of the disk may come back once at no cost, so that a rename takes none of the limit.
    for (const auto& [path, node] : packed.manifest.nodes) {
      if (node.kind == Kind::file) {
        disk_files_.emplace(path, &node);
      } else {
        free_bytes_ += node.is_directory() ? block_bytes : node.size;
      }
    }
  }

  Result<> run() {
    if (TRY(reader_.text(agent::change_stream_magic.size())) != agent::change_stream_magic) {
      return fail("the guest's stream of changes has an unknown format");
    }
    for (;;) {
      const auto header = TRY(reader_.value<ChangeHeader>());
      std::string path = TRY(reader_.text(header.path_bytes));
      const std::string text = TRY(reader_.text(header.text_bytes));
      if (header.kind == ChangeKind::end) return {};
      if (header.kind == ChangeKind::failed)
        return fail("the guest could not send its changes: {:.1024}", text);
      TRY(allowance_.count_entry(path.size() + text.size()));
      if (packed_.mount.single_file) {
        const bool is_file = header.kind == ChangeKind::file || header.kind == ChangeKind::moved ||
                             header.kind == ChangeKind::unchanged;
        // The source's whole folder is writable, so a guest must not name the single file's neighbours.
        if (path != single_file_name || !is_file) return malformed("a stray entry", path);
        path = name_of(packed_.mount.host);
      }
      if (header.kind == ChangeKind::unsent) {
        received_.refused.emplace(path, text.substr(0, 200));
        continue;
      }
      if (header.kind == ChangeKind::moved_out) {
        if (!text.empty() && !is_relative_path(text))
          return malformed("a move to a path that is not plain and relative", path);
        received_.moved_out.emplace(path, text);
        continue;
      }
      TRY(check_path(path));
      if (header.kind == ChangeKind::removed) {
        received_.removed.insert(path);
        continue;
      }
      if (header.kind == ChangeKind::left_out) {
        received_.left_out.emplace(path, text == "/");
        continue;
      }
      in_data_ = false;
      Arrival arrival = TRY(receive(header, path, text));
      if (!received_.refused.contains(path)) received_.present.emplace(path, std::move(arrival));
    }
  }

 private:
  std::optional<Node> find_on_disk(const std::string& name) const {
    if (packed_.mount.single_file && name != single_file_name) return std::nullopt;
    const std::string_view path = packed_.mount.single_file ? name_of(packed_.mount.host) : name;
    const auto found = disk_files_.find(path);
    return found == disk_files_.end() ? packed_.other_files.find(path) : *found->second;
  }

  // The stream goes on without this entry.
  Arrival refuse(const std::string& path, std::string why) {
    received_.refused.emplace(path, std::move(why));
    return {};
  }

  Result<> count_unless_free(std::uint64_t bytes) {
    if (bytes > free_bytes_) return allowance_.count_bytes(bytes);
    free_bytes_ -= bytes;
    return {};
  }

  Result<> check_path(const std::string& path) const {
    if (!is_relative_path(path)) return malformed("a path that is not plain and relative", path);
    // A second entry for a path could contradict the first, such as a symlink in place of a folder.
    if (received_.present.contains(path) || received_.removed.contains(path) ||
        received_.refused.contains(path) || received_.left_out.contains(path))
      return malformed("a path twice", path);
    if (folder_of(path).empty()) return {};
    // The parent must have come as a folder, or a guest could send a symlink and then write through it.
    const auto folder = received_.present.find(folder_of(path));
    if (folder != received_.present.end() && folder->second.node.is_directory()) return {};
    return malformed("a path that is not in a folder", path);
  }

  Result<Arrival> receive(const ChangeHeader& header, const std::string& path, const std::string& text) {
    if (header.mtime_nanoseconds < 0 || header.mtime_nanoseconds >= 1'000'000'000) {
      return malformed("an impossible time", path);
    }
    const timespec mtime{header.mtime_seconds, header.mtime_nanoseconds};
    const auto node = [&](Kind kind) { return Node{kind, safe_mode(kind, header.mode), mtime}; };
    switch (header.kind) {
      case ChangeKind::special: return Arrival{node(Kind::special)};
      case ChangeKind::file: return receive_file(path, node(Kind::file));
      case ChangeKind::moved: return receive_moved(path, node(Kind::file), text);
      case ChangeKind::unchanged: return receive_unchanged(path, node(Kind::file));
      case ChangeKind::directory: TRY(count_unless_free(block_bytes)); return Arrival{node(Kind::directory)};
      case ChangeKind::symlink:
        if (!is_link_text(text)) return malformed("an impossible symlink", path);
        TRY(count_unless_free(text.size()));
        return Arrival{symlink_node(text, mtime)};
      case ChangeKind::hard_link: {
        if (const auto refused = received_.refused.find(text); refused != received_.refused.end())
          return refuse(path, refused->second);
        // Only a file of this stream may be linked to, so a guest cannot get a link to a file of the host's.
        const auto first = received_.present.find(text);
        if (first == received_.present.end() || first->second.content.empty())
          return malformed("a hard link to no file that it sent", path);
        received_.linked.insert(first->second.content);
        return first->second;
      }
      default: return malformed("an unknown kind of entry", path);
    }
  }

  // A file with no content must never count as a change, since there would be nothing to put in its place.
  Arrival receive_unchanged(const std::string& path, Node node) {
    if (const auto found = known_.find(path); found != known_.end() && found->second) {
      node.sha256 = found->second->sha256;
      if (node.same(*found->second)) return {*found->second};
    }
    return refuse(path, "the guest did not send it");
  }

  Result<Arrival> receive_moved(const std::string& path, Node node, const std::string& origin) {
    const std::optional<Node> original = find_on_disk(origin);
    if (!original) return malformed("a file that was moved from nowhere", path);
    node.size = original->size;
    node.sha256 = original->sha256;
    // Only the first rename of a file is free, or a guest could fill the host's disk with copies of it.
    if (!moved_from_.insert(origin).second) TRY(allowance_.count_bytes(node.size));
    std::string name = TRY(staging_.add()).name;
    received_.moved.emplace(path, origin);
    return Arrival{std::move(node), std::move(name)};
  }

  Result<Arrival> receive_file(const std::string& path, Node node) {
    Staging::NewFile file = TRY(staging_.add());
    Sha256 hash;
    Result<> fits;
    bool is_sparse = false;
    while (const std::uint32_t length = TRY(reader_.value<std::uint32_t>())) {
      if (length == agent::unreadable_chunk) return refuse(path, "the guest could not read it");
      if (length == agent::hole_chunk) {
        const auto hole = TRY(reader_.value<std::uint64_t>());
        if (fits) fits = allowance_.count_hole(hole);
        if (fits) TRY(hash_zeros(hash, hole));
        // A byte between two holes still takes a block of the host's disk.
        TRY(count_last_block(node));
        if (fits) node.size += hole;
        is_sparse = true;
        continue;
      }
      // A mount's disk shows the guest no holes, so a sparse file of the host's comes back with zeros.
      if (node.size == 0 && length > block_bytes)
        is_sparse = status_beneath(packed_.root.get(), path).map(has_holes).value_or(false);
      TRY(receive_chunk(file, length, is_sparse, node, hash));
    }
    TRY(count_last_block(node));
    if (!fits) return refuse(path, fits.error().message);
    if (is_sparse) TRY(set_size(staging_, file, node.size));
    // A network filesystem may report a full disk only now.
    TRY(check(::close(file.file.release()), "{}: cannot write", staging_.path()));
    node.sha256 = hash.finish();
    return Arrival{std::move(node), file.name};
  }

  Result<> receive_chunk(Staging::NewFile& file, std::size_t left, bool is_sparse, Node& node, Sha256& hash) {
    TRY(allowance_.count_bytes(left + (in_data_ ? 0 : node.size % block_bytes)));
    in_data_ = true;
    while (left > 0) {
      const std::string_view bytes = TRY(reader_.some(left));
      hash.update(bytes);
      TRY(staging_.write(
          file, [&](int fd) { return (is_sparse ? write_with_holes : write_all_at)(fd, bytes, node.size); }));
      node.size += bytes.size();
      left -= bytes.size();
    }
    return {};
  }

  Result<> count_last_block(const Node& node) {
    return allowance_.count_bytes(std::exchange(in_data_, false) ? -node.size % block_bytes : 0);
  }

  Result<> hash_zeros(Sha256& hash, std::uint64_t count) const {
    static constexpr std::array<char, 16 * KiB> zeros{};
    for (; count > 0; count -= std::min(count, zeros.size())) {
      if (Clock::now() >= deadline_) return fail("timed out");
      hash.update({zeros.data(), std::min(count, zeros.size())});
    }
    return {};
  }

  StreamReader reader_;
  Deadline deadline_;
  const PackedMount& packed_;
  Staging& staging_;
  Allowance& allowance_;
  const Versions& known_;
  Received& received_;
  std::unordered_map<std::string_view, const Node*> disk_files_;
  std::set<std::string> moved_from_;
  std::uint64_t free_bytes_ = 0;  // what the disk's own folders and symlinks would cost
  bool in_data_ = false;          // the last chunk was data, and not a hole
};

Result<> copy_from_disk(rootfs::ErofsReader& disk, std::string_view origin, Staging& staging,
                        const std::string& content) {
  const std::optional found = TRY(disk.look_up(origin));
  if (!found) return fail("the mount's disk lacks {}", origin);
  Fd opened = TRY(open_at(staging.folder(), content, O_WRONLY));
  Staging::NewFile file{content, std::move(opened)};
  const rootfs::Stream data = disk.read(*found);
  std::string chunk(std::min(found->size, rootfs::stream_chunk), '\0');
  std::uint64_t size = 0;
  while (const std::size_t count = TRY(data(chunk))) {
    TRY(staging.write(file, [&](int fd) { return write_with_holes(fd, {chunk.data(), count}, size); }));
    size += count;
  }
  TRY(set_size(staging, file, size));
  TRY(check(::close(file.file.release()), "{}: cannot write", staging.path()));
  return {};
}

}  // namespace

Received receive_changes(int stream, Deadline deadline, const PackedMount& packed, Staging& staging,
                         const Versions& known) {
  Received received;
  received.status = Receiver(stream, deadline, packed, staging, known, received).run();
  return received;
}

void load_touched_files(PackedMount& packed, const Received& received, const Progress& progress) {
  const FileIndex& files = packed.other_files;
  for (const auto& [path, arrival] : received.present)
    files.add_to(packed.manifest, path, !arrival.node.is_directory());
  for (const auto& path : received.removed) files.add_to(packed.manifest, path, true);
  for (const auto& [path, is_folder] : received.left_out) files.add_to(packed.manifest, path, true);
  for (const auto& [path, node] : progress.nodes) files.add_to(packed.manifest, path, false);
}

void stage_moved_files(const PackedMount& packed, const Baseline& baseline, Staging& staging,
                       Received& received) {
  rootfs::ErofsReader disk(packed.disk.get());
  std::set<std::string> missing;
  for (const auto& [path, origin] : std::exchange(received.moved, {})) {
    Arrival& arrival = received.present.at(path);
    const Node* known = baseline.find(path);
    if (known != nullptr && known->same(arrival.node) && !received.linked.contains(arrival.content)) {
      arrival.content.clear();
    } else if (auto copied = copy_from_disk(disk, origin, staging, arrival.content); !copied) {
      if (received.status) received.status = std::move(copied);
      missing.insert(arrival.content);
    }
  }
  std::erase_if(received.present, [&](const auto& entry) { return missing.contains(entry.second.content); });
}

}  // namespace mayfly::writeback
