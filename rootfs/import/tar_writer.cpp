#include "rootfs/import/tar_writer.h"

#include <archive_entry.h>

namespace mayfly::rootfs {

Result<> TarWriter::status_of(la_ssize_t result) const {
  if (result >= 0) return {};
  const char* why = archive_error_string(archive_.get());
  errno = std::max(archive_errno(archive_.get()), 0);
  return fail_errno("cannot write the tar: {}", why == nullptr ? "libarchive failed" : why);
}

Result<> TarWriter::open(int output, Format format) {
  if (format == Format::gnu) {
    archive_write_set_format_gnutar(archive_.get());
  } else {
    archive_write_set_format_pax(archive_.get());
    TRY(status_of(archive_write_set_options(archive_.get(), "hdrcharset=BINARY,xattrheader=SCHILY")));
  }
  archive_write_set_bytes_per_block(archive_.get(), stream_chunk);
  archive_write_set_bytes_in_last_block(archive_.get(), 1);
  return status_of(archive_write_open_fd(archive_.get(), output));
}

Result<> TarWriter::add(const TarEntry& entry, const Stream& data) {
  const Owned<archive_entry, archive_entry_free> owner(archive_entry_new());
  archive_entry* header = owner.get();
  const Attributes& attributes = entry.attributes;
  archive_entry_copy_pathname(header, entry.path.c_str());
  archive_entry_set_mode(header, (entry.type == 0 ? S_IFREG : entry.type) | (attributes.mode & 07777));
  archive_entry_set_uid(header, attributes.uid);
  archive_entry_set_gid(header, attributes.gid);
  archive_entry_set_mtime(header, attributes.mtime.tv_sec, attributes.mtime.tv_nsec);
  archive_entry_set_size(header, entry.type == S_IFREG ? static_cast<la_int64_t>(entry.size) : 0);
  if (entry.type == 0) archive_entry_copy_hardlink(header, entry.target.c_str());
  if (entry.type == S_IFLNK) archive_entry_copy_symlink(header, entry.target.c_str());
  if (entry.type == S_IFCHR || entry.type == S_IFBLK) archive_entry_set_rdev(header, entry.device);
  for (const auto& [name, value] : attributes.xattrs)
    archive_entry_xattr_add_entry(header, name.c_str(), value.data(), value.size());
  TRY(status_of(archive_write_header(archive_.get(), header)));
  if (entry.type != S_IFREG || entry.size == 0) return {};
  return drain(observe(data, [&](std::string_view bytes) {
    return status_of(archive_write_data(archive_.get(), bytes.data(), bytes.size()));
  }));
}

}  // namespace mayfly::rootfs
