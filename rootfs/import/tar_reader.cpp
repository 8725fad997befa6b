#include "rootfs/import/tar_reader.h"

#include <archive_entry.h>

#include <algorithm>
#include <climits>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {
namespace {

// libarchive keeps a whole header in memory, so a hostile tar could exhaust it with a huge sparse-file map.
constexpr std::uint64_t max_header_bytes = 8 * MiB;

std::string text_of(const char* text) { return text == nullptr ? "" : text; }

Result<Attributes> attributes_of(archive_entry* entry) {
  const la_int64_t uid = archive_entry_uid(entry);
  const la_int64_t gid = archive_entry_gid(entry);
  // Cut to 32 bits, an id such as 2^32 would become root's.
  if (std::min(uid, gid) < 0 || std::max(uid, gid) >= UINT32_MAX) {
    return fail("its owner {}:{} is out of range", uid, gid);
  }
  Attributes attributes{.mode = archive_entry_perm(entry),
                        .uid = static_cast<std::uint32_t>(uid),
                        .gid = static_cast<std::uint32_t>(gid),
                        .mtime = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)}};
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    attributes.xattrs[name].assign(static_cast<const char*>(value), size);
  }
  return attributes;
}

Result<TarEntry> convert(archive_entry* entry) {
  const char* linked = archive_entry_hardlink(entry);
  const std::string path = text_of(archive_entry_pathname(entry));
  const std::string target = text_of(linked == nullptr ? archive_entry_symlink(entry) : linked);
  if (std::max(path.size(), target.size()) >= PATH_MAX) {
    return fail("{}...: a path is longer than {} bytes", path.substr(0, 100), PATH_MAX - 1);
  }
  auto attributes = attributes_of(entry);
  if (!attributes) return in_context(path, attributes.error());
  return TarEntry{.path = path,
                  .type = linked == nullptr ? archive_entry_filetype(entry) : 0,
                  .target = target,
                  .attributes = *std::move(attributes),
                  .size = static_cast<std::uint64_t>(archive_entry_size(entry)),
                  .device = archive_entry_rdev(entry)};
}

}  // namespace

TarReader::TarReader(Stream stream)
    : input_(observe(std::move(stream),
                     [this](std::string_view bytes) -> Result<> {
                       if (!header_budget_ || header_budget_->spend(bytes.size())) return {};
                       return fail("a tar header is larger than {}", format_size(max_header_bytes));
                     }),
             stream_chunk) {}

TarReader::TarReader(int file, std::uint64_t size)
    : TarReader([this, file, size](std::span<char> buffer) -> Result<std::size_t> {
        // Only headers are wanted from a file, so small reads do.
        const std::size_t count = TRY(read_range(file, offset_, std::min(size - offset_, 4 * KiB))(buffer));
        offset_ += count;
        return count;
      }) {
  input_.allow_skipping([this, size](std::uint64_t wanted) {
    const std::uint64_t count = std::min(wanted, size - offset_);
    offset_ += count;
    return count;
  });
}

Result<> TarReader::open() {
  archive_read_support_format_tar(input_.get());
  archive_read_support_format_empty(input_.get());
  if (!input_.open()) return input_.failure("not a tar archive");
  is_open_ = true;
  return {};
}

Result<std::optional<TarEntry>> TarReader::next() {
  if (!is_open_) {
    TRY(open());
  } else if (archive_read_data_skip(input_.get()) != ARCHIVE_OK) {
    return input_.failure("the tar is damaged");
  }
  archive_entry* entry = nullptr;
  header_budget_.emplace(max_header_bytes);
  const int status = archive_read_next_header(input_.get(), &entry);
  header_budget_.reset();
  if (status == ARCHIVE_EOF) return std::nullopt;
  // In the C locale, libarchive warns about a name that is not ASCII but keeps its bytes, so that warning is
  // ignored. A UTF-8 locale would silence it, but would also normalise the names.
  const bool is_raw_name =
      status == ARCHIVE_WARN && input_.message().find("be converted") != std::string::npos;
  if (status != ARCHIVE_OK && !is_raw_name) return input_.failure("the tar is damaged");
  return TRY(convert(entry));
}

Result<> TarReader::read(std::span<char> buffer) {
  while (!buffer.empty()) {
    const la_ssize_t count = archive_read_data(input_.get(), buffer.data(), buffer.size());
    if (count < 0) return input_.failure("the tar is damaged");
    if (count == 0) break;
    buffer = buffer.subspan(count);
  }
  std::ranges::fill(buffer, 0);  // a sparse file may end in a hole
  return {};
}

std::uint64_t TarReader::position() const { return archive_filter_bytes(input_.get(), 0); }

bool TarReader::is_closed() const {
  return archive_filter_bytes(input_.get(), 0) > archive_read_header_position(input_.get());
}

std::string clean_path(std::string_view path) {
  std::string clean;
  for (const std::string_view name : split(path, '/')) {
    if (name == "..") {
      const auto slash = clean.rfind('/');
      clean.resize(slash == std::string::npos ? 0 : slash);
    } else if (!name.empty() && name != ".") {
      clean.append(clean.empty() ? "" : "/").append(name);
    }
  }
  return clean;
}

}  // namespace mayfly::rootfs
