#include "agent/root_stream.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "rootfs/erofs_format.h"
#include "rootfs/file_tree.h"
#include "rootfs/root_records.h"

namespace mayfly::agent {
namespace {

using rootfs::RootKind;
using rootfs::RootRecord;
using Status = struct statx;

constexpr std::size_t batch_size = std::size_t{256} << 10;
constexpr std::size_t max_bundle_size = std::size_t{4} << 20;

// Every sandbox gets its own, so, as with Docker, changes to them are not saved.
constexpr std::array<std::string_view, 4> per_sandbox_files{"/etc/hostname", "/etc/hosts", "/etc/machine-id",
                                                            "/etc/resolv.conf"};

Result<Status> status_of(int folder, const std::string& name) {
  Status status{};
  TRY(check(::statx(folder, name.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status),
            "cannot examine it"));
  return status;
}

// Whether a file is still the image's. The overlay passes on attributes from the filesystem that really holds
// the file, and EROFS reports every file as immutable and with no time of birth.
bool is_on_erofs(const Status& status) {
  return (status.stx_attributes & STATX_ATTR_IMMUTABLE) != 0 && (status.stx_mask & STATX_BTIME) == 0;
}

// The root overlay names a file's layer in the top three of its number's 32 bits: see the patch in
// guest-kernel-config. A number that leaves no room for them is shown as it is, on another device.
std::uint32_t number_in_layer(const Status& file, const Status& folder) {
  const auto number = static_cast<std::uint32_t>(file.stx_ino);
  const bool is_marked =
      file.stx_dev_major == folder.stx_dev_major && file.stx_dev_minor == folder.stx_dev_minor;
  return is_marked ? number & (UINT32_MAX >> 3) : number;
}

// Runs a call that fills a buffer and returns the length. A missing attribute reads as empty.
template <typename Call>
Result<std::string> fetch_text(Call call) {
  static std::array<char, XATTR_SIZE_MAX> buffer;
  const ssize_t size = call(buffer.data(), buffer.size());
  if (size >= 0) return std::string(buffer.data(), size);
  if (errno == ENODATA || errno == EOPNOTSUPP) return "";
  return fail_errno("cannot read its attributes");
}

Result<std::string> xattr_of(const Fd& file, const std::string& name) {
  return fetch_text(
      [&](char* to, std::size_t size) { return ::fgetxattr(file.get(), name.c_str(), to, size); });
}

Result<std::string> xattrs_of(const Fd& file) {
  const auto names =
      TRY(fetch_text([&](char* to, std::size_t size) { return ::flistxattr(file.get(), to, size); }));
  rootfs::erofs::Xattrs xattrs;
  for (const std::string_view name : split(names, '\0')) {
    if (!name.empty()) xattrs.emplace(name, TRY(xattr_of(file, std::string(name))));
  }
  return rootfs::erofs::encode_xattrs(xattrs);
}

RootRecord record_of(RootKind kind, const Status& status) {
  return {.kind = kind,
          .mode = status.stx_mode,
          .uid = status.stx_uid,
          .gid = status.stx_gid,
          .mtime = status.stx_mtime.tv_sec,
          .mtime_nsec = status.stx_mtime.tv_nsec,
          .device = static_cast<std::uint32_t>(makedev(status.stx_rdev_major, status.stx_rdev_minor)),
          .data_size = S_ISREG(status.stx_mode) ? status.stx_size : 0};
}

// A folder of the merged tree, and the same folder in the upper layer if it is there.
struct Folder {
  Fd merged;
  Fd upper;
  std::string path;
  std::size_t depth = 0;
};

class Sender {
 public:
  Sender(int socket, std::string certificates)
      : socket_(socket), certificates_(std::move(certificates)), batch_(rootfs::root_stream_magic) {}

  Result<> send_folder(const Folder& folder, std::string_view name) {
    if (folder.depth > rootfs::max_depth)
      return fail("folders nest deeper than {} levels", rootfs::max_depth);
    if (folder.upper) {
      TRY(send(record_of(RootKind::folder, TRY(status_of(folder.merged.get(), "."))), name,
               TRY(xattr_of(folder.upper, "trusted.overlay.redirect")), TRY(xattrs_of(folder.merged))));
    } else {
      TRY(send({.kind = RootKind::base_folder}, name));
    }
    const auto names = TRY(list_directory(".", folder.merged.get()));
    for (const auto& child : names) {
      if (auto sent = send_entry(folder, child); !sent) {
        if (failed_path_.empty()) failed_path_ = folder.path + "/" + child;
        return sent;
      }
    }
    return send({.kind = RootKind::end}, "");
  }

  Result<> flush() {
    TRY(send_all(socket_, batch_));
    batch_.clear();
    return {};
  }

  const std::string& failed_path() const { return failed_path_; }

 private:
  Result<> send_entry(const Folder& folder, const std::string& name) {
    const std::string path = folder.path + "/" + name;
    const Status status = TRY(status_of(folder.merged.get(), name));
    const bool in_upper = folder.upper && status_of(folder.upper.get(), name);
    if (S_ISDIR(status.stx_mode)) {
      constexpr int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
      return send_folder({.merged = TRY(open_at(folder.merged.get(), name, flags)),
                          .upper = in_upper ? TRY(open_at(folder.upper.get(), name, flags)) : Fd(),
                          .path = path,
                          .depth = folder.depth + 1},
                         name);
    }
    if ((!in_upper && is_on_erofs(status)) || std::ranges::count(per_sandbox_files, path) > 0) {
      return send({.kind = RootKind::base_file}, name);
    }
    if (S_ISSOCK(status.stx_mode)) return {};  // its listener is gone
    if (status.stx_nlink > 1) {
      const auto [first, is_new] =
          linked_.try_emplace({makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino}, path);
      if (!is_new) return send({.kind = RootKind::hard_link}, name, first->second);
    }
    // Neither in the upper folder nor on EROFS: a file of the middle layer, or one that was changed through
    // another of its names and lives in the overlay's index. The host can tell which.
    RootRecord record = record_of(in_upper ? RootKind::file : RootKind::alias, status);
    if (!in_upper) record.number = number_in_layer(status, TRY(status_of(folder.merged.get(), ".")));
    return send_file(folder.merged.get(), name, record);
  }

  Result<> send_file(int folder, const std::string& name, const RootRecord& record) {
    if (S_ISLNK(record.mode)) {
      return send(record, name, TRY(fetch_text([&](char* to, std::size_t size) {
                    return ::readlinkat(folder, name.c_str(), to, size);
                  })));
    }
    if (!S_ISREG(record.mode)) return send(record, name);
    const Fd file = TRY(open_at(folder, name, O_RDONLY | O_NOFOLLOW));
    if (!certificates_.empty() && record.data_size >= certificates_.size() &&
        record.data_size <= max_bundle_size)
      return send_without_certificates(file, name, record);
    TRY(send(record, name, "", TRY(xattrs_of(file))));
    for (std::uint64_t left = record.data_size; left > 0;) {
      const std::size_t count = std::min(left, batch_size);
      batch_.resize(batch_.size() + count);
      TRY(read_exact(file.get(), std::span(batch_).last(count)));
      left -= count;
      if (batch_.size() >= batch_size) TRY(flush());
    }
    return {};
  }

  // A step that appends to a bundle, or copies one, would otherwise save what only this sandbox should trust.
  Result<> send_without_certificates(const Fd& file, const std::string& name, RootRecord record) {
    std::string content = TRY(read_to_end(file.get(), max_bundle_size));
    // trust() puts a line break in front of them.
    const std::string added = "\n" + certificates_;
    if (content.find('\0') == std::string::npos) {
      for (std::size_t at = 0; (at = content.find(added, at)) != std::string::npos;)
        content.erase(at, added.size());
      if (content.starts_with(certificates_)) content.erase(0, certificates_.size());
    }
    record.data_size = content.size();
    TRY(send(record, name, "", TRY(xattrs_of(file))));
    batch_ += content;
    return {};
  }

  Result<> send(RootRecord record, std::string_view name, std::string_view text = "",
                std::string_view xattrs = "") {
    record.name_size = static_cast<std::uint32_t>(name.size());
    record.text_size = static_cast<std::uint32_t>(text.size());
    record.xattrs_size = static_cast<std::uint32_t>(xattrs.size());
    batch_.append(bytes_of(record)).append(name).append(text).append(xattrs);
    return batch_.size() >= batch_size ? flush() : Result<>();
  }

  int socket_;
  std::string certificates_;
  std::string batch_;
  std::map<std::pair<dev_t, std::uint64_t>, std::string> linked_;  // the first path of each file with several
  std::string failed_path_;
};

}  // namespace

Result<> stream_root(int root_dir, int upper_dir, int socket, const std::string& certificates) {
  const Folder root{.merged = TRY(open_at(root_dir, ".", O_RDONLY | O_DIRECTORY)),
                    .upper = TRY(open_at(upper_dir, ".", O_RDONLY | O_DIRECTORY))};
  Sender sender(socket, certificates);
  if (auto sent = sender.send_folder(root, ""); !sent) {
    const std::string& path = sender.failed_path();
    return in_context("cannot save " + (path.empty() ? "/" : path.substr(0, 200)), sent.error());
  }
  return sender.flush();
}

}  // namespace mayfly::agent
