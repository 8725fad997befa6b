// What stands behind a device in a test: a disk in memory, and a datagram socket for a tap.
#pragma once

#include <linux/virtio_blk.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "devices/block.h"

namespace mayfly::devices {

inline Disk disk_of(std::string_view content) {
  Fd file(::memfd_create("disk", MFD_CLOEXEC));
  if (!write_all_at(file.get(), content, 0)) std::abort();
  return {std::move(file), content.size()};
}

inline std::string block_header(std::uint32_t type, std::uint64_t sector = 0) {
  return std::string(bytes_of(virtio_blk_outhdr{.type = type, .sector = sector}));
}

// Plugs `far_end` into what it returns. Like a tap, the pair keeps frames whole.
inline Fd make_tap(Fd& far_end) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0) std::abort();
  far_end.reset(ends[1]);
  return Fd(ends[0]);
}

}  // namespace mayfly::devices
