#include "sandbox/workspace/staging.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include "agent/change_stream.h"
#include "base/files.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/store.h"
#include "base/text.h"
#include "sandbox/workspace/paths.h"

namespace mayfly::workspace {
namespace {

using agent::ChangeHeader;
using agent::ChangeKind;

// What a folder or a small file takes up on the host, as on the guest's own disk.
constexpr std::uint64_t block_bytes = 4096;

std::string staging_folder(const Home& home) { return home.data + "/staging"; }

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

class Receiver {
 public:
  Receiver(StreamReader reader, const Mount& mount, Staging& staging, Received& received)
      : reader_(std::move(reader)),
        mount_(mount),
        staging_(staging),
        allowance_(staging.allowance()),
        received_(received) {}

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
      if (mount_.single_file) {
        if (path != single_file_name || header.kind != ChangeKind::file)
          return malformed("a stray entry", path);
        path = name_of(mount_.host);
      }
      TRY(check_path(path));
      if (header.kind == ChangeKind::removed) {
        received_.removed.insert(path);
      } else {
        received_.present.emplace(path, TRY(receive(header, path, text)));
      }
    }
  }

 private:
  Result<> check_path(const std::string& path) const {
    if (!is_relative_path(path)) return malformed("a path that is not plain and relative", path);
    if (received_.present.contains(path) || received_.removed.contains(path))
      return malformed("a path twice", path);
    if (folder_of(path).empty()) return {};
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
      case ChangeKind::file: return receive_file(node(Kind::file));
      case ChangeKind::directory:
        TRY(allowance_.count_bytes(block_bytes));
        return Arrival{node(Kind::directory)};
      case ChangeKind::symlink:
        if (!is_link_text(text)) return malformed("an impossible symlink", path);
        TRY(allowance_.count_bytes(text.size()));
        return Arrival{symlink_node(text, mtime)};
      case ChangeKind::hard_link: {
        const auto first = received_.present.find(text);
        if (first == received_.present.end() || first->second.node.kind != Kind::file)
          return malformed("a hard link to no file that it sent", path);
        received_.linked.insert(first->second.content);
        return first->second;
      }
      default: return malformed("an unknown kind of entry", path);
    }
  }

  Result<Arrival> receive_file(Node node) {
    auto [name, file] = TRY(staging_.add());
    Sha256 hash;
    while (std::uint32_t left = TRY(reader_.value<std::uint32_t>())) {
      if (left == agent::unreadable_chunk) return fail("the guest could not read one of its files");
      TRY(allowance_.count_bytes(left));
      node.size += left;
      while (left > 0) {
        const std::string_view bytes = TRY(reader_.some(left));
        hash.update(bytes);
        if (auto written = write_all(file.get(), bytes); !written)
          return in_context("staging", written.error());
        left -= static_cast<std::uint32_t>(bytes.size());
      }
    }
    // A network filesystem may report a full disk only now.
    TRY(check(::close(file.release()), "staging: cannot write"));
    TRY(allowance_.count_bytes(-node.size % block_bytes));
    node.sha256 = hash.finish();
    return Arrival{std::move(node), name};
  }

  StreamReader reader_;
  const Mount& mount_;
  Staging& staging_;
  Allowance& allowance_;
  Received& received_;
};

}  // namespace

Result<std::unique_ptr<Staging>> Staging::create(const Home& home, const std::string& sandbox_id,
                                                 std::uint64_t max_bytes) {
  auto staging = std::make_unique<Staging>();
  staging->allowance_.max_bytes = max_bytes;
  staging->path_ = fmt::format("{}/{}-{}", staging_folder(home), sandbox_id, random_hex(4));
  staging->folder_ = TRY(make_locked_directory(staging->path_));
  return staging;
}

std::uint64_t Staging::sweep(const Home& home) { return sweep_abandoned(staging_folder(home), ""); }

Staging::~Staging() {
  if (folder_) (void)remove_tree(path_);
}

Result<Staging::NewFile> Staging::add() {
  std::string name = std::to_string(count_++);
  auto file = open_at(folder_.get(), name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file) return in_context(path_, file.error());
  return NewFile{std::move(name), *std::move(file)};
}

Result<> Allowance::count_entry(std::size_t text_bytes) {
  name_bytes += text_bytes;
  if (++entries > max_entries) return fail("over {} entries changed", max_entries);
  if (name_bytes <= max_change_name_bytes) return {};
  return fail("the changed paths' names come to over {}", format_size(max_change_name_bytes));
}

Result<> Allowance::count_bytes(std::uint64_t count) {
  if (count > max_bytes - bytes)
    return fail("the changes come to more than the disk limit of {}", format_size(max_bytes));
  bytes += count;
  return {};
}

Received receive_changes(int stream, Deadline deadline, const Mount& mount, Staging& staging) {
  Received received;
  received.status = Receiver(StreamReader(stream, deadline), mount, staging, received).run();
  return received;
}

}  // namespace mayfly::workspace
