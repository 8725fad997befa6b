#include "rootfs/import/decompress.h"

#include <zlib.h>

#include <memory>

#include "rootfs/import/archive_input.h"

namespace mayfly::rootfs {
namespace {

using namespace std::string_view_literals;

// Uses zlib directly, because libarchive does not check gzip's CRC and a plain root tar has no other
// checksum.
class Gunzip {
 public:
  explicit Gunzip(Stream source) : source_(std::move(source)), input_(stream_chunk) {
    constexpr int gzip_wrapper = 16;
    inflateInit2(&state_, MAX_WBITS + gzip_wrapper);  // if it fails, so does inflate()
  }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&state_); }

  Result<std::size_t> read(std::span<char> buffer) {
    const auto wanted = static_cast<uInt>(std::min(buffer.size(), stream_chunk));
    state_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    state_.avail_out = wanted;
    while (state_.avail_out == wanted) {
      if (state_.avail_in == 0) {
        state_.next_in = reinterpret_cast<Bytef*>(input_.data());
        state_.avail_in = static_cast<uInt>(TRY(source_(input_)));
      }
      // Members may follow one another, and tar pads its compressed output with zeros.
      if (!in_member_ && (state_.avail_in == 0 || *state_.next_in == 0)) break;
      const int status = inflate(&state_, Z_NO_FLUSH);
      in_member_ = status != Z_STREAM_END;
      if (status == Z_STREAM_END) {
        inflateReset(&state_);
      } else if (status != Z_OK) {
        return fail("the gzip data is damaged: {}", state_.msg == nullptr ? "it is cut short" : state_.msg);
      }
    }
    return wanted - state_.avail_out;
  }

 private:
  Stream source_;
  std::vector<char> input_;
  z_stream state_{};
  bool in_member_ = true;
};

Stream gunzip(Stream source) {
  return [state = std::make_shared<Gunzip>(std::move(source))](std::span<char> buffer) {
    return state->read(buffer);
  };
}

Result<Stream> unfilter(Stream source, int filter) {
  constexpr auto damaged = "the compressed data is damaged";
  const auto input = std::make_shared<ArchiveInput>(std::move(source), stream_chunk);
  archive_entry* entry = nullptr;
  if (archive_read_support_format_raw(input->get()) != ARCHIVE_OK ||
      archive_read_append_filter(input->get(), filter) != ARCHIVE_OK || !input->open() ||
      archive_read_next_header(input->get(), &entry) != ARCHIVE_OK) {
    return input->failure(damaged);
  }
  return [input](std::span<char> buffer) -> Result<std::size_t> {
    const la_ssize_t count = archive_read_data(input->get(), buffer.data(), buffer.size());
    if (count < 0) return input->failure(damaged);
    return count;
  };
}

Stream put_back(std::string head, Stream rest) {
  return [head = std::move(head), rest = std::move(rest)](std::span<char> buffer) mutable {
    if (head.empty()) return rest(buffer);
    const std::size_t count = head.copy(buffer.data(), buffer.size());
    head.erase(0, count);
    return Result<std::size_t>(count);
  };
}

std::optional<int> filter_for(std::string_view head) {
  if (head.starts_with("\x28\xb5\x2f\xfd")) return ARCHIVE_FILTER_ZSTD;
  // A skippable frame, with which pzstd starts.
  if (head.size() > 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18") {
    return ARCHIVE_FILTER_ZSTD;
  }
  if (head.starts_with("\xfd\x37zXZ\0"sv)) return ARCHIVE_FILTER_XZ;
  if (head.starts_with("BZh") && head.ends_with("1AY&SY")) return ARCHIVE_FILTER_BZIP2;
  return std::nullopt;
}

}  // namespace

Result<Decompressed> decompress(Stream stream) {
  std::string head(10, '\0');
  head.resize(TRY(read_fully(stream, head)));
  stream = put_back(head, std::move(stream));
  if (head.starts_with("\x1f\x8b")) return Decompressed{gunzip(std::move(stream)), true};
  if (const auto filter = filter_for(head))
    return Decompressed{TRY(unfilter(std::move(stream), *filter)), true};
  return Decompressed{std::move(stream), false};
}

}  // namespace mayfly::rootfs
