#include "gateway/e2b/uploads.h"

#include <zlib.h>

#include <memory>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::size_t max_part_head = 16 * KiB;

class Inflater {
 public:
  explicit Inflater(NextBytes next) : next_(std::move(next)) {
    constexpr int gzip_only = 16;
    if (inflateInit2(&stream_, gzip_only + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { ::inflateEnd(&stream_); }

  Result<std::string> read() {
    std::string output(64 * KiB, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    while (stream_.avail_out == output.size()) {
      if (stream_.avail_in == 0 && (has_ended_ || status_ == Z_BUF_ERROR)) {
        input_ = TRY(next_());
        if (input_.empty())
          return has_ended_ ? Result<std::string>("") : fail(ErrorKind::invalid, "the gzip is cut short");
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(input_.size());
      }
      // One gzip may follow another.
      if (has_ended_) ::inflateReset(&stream_);
      status_ = ::inflate(&stream_, Z_NO_FLUSH);
      has_ended_ = status_ == Z_STREAM_END;
      if (status_ < 0 ? status_ != Z_BUF_ERROR : status_ == Z_NEED_DICT)
        return fail(ErrorKind::invalid, "the body is not gzip");
    }
    output.resize(output.size() - stream_.avail_out);
    return output;
  }

 private:
  NextBytes next_;
  z_stream stream_{};
  std::string input_;
  int status_ = Z_BUF_ERROR;  // it needs input
  bool has_ended_ = false;
};

// Browsers and the SDKs write a quote or a line's end in a name as these escapes, and escape nothing else.
std::string unescape_name(std::string name) {
  for (const auto& [escape, byte] : {std::pair("%22", "\""), {"%0D", "\r"}, {"%0A", "\n"}}) {
    for (std::size_t at = 0; (at = name.find(escape, at)) != std::string::npos;) name.replace(at, 3, byte);
  }
  return name;
}

}  // namespace

NextBytes gunzip(NextBytes next) {
  return [inflater = std::make_shared<Inflater>(std::move(next))] { return inflater->read(); };
}

Result<FormReader> FormReader::open(std::string_view content_type, NextBytes next) {
  constexpr std::string_view key = "boundary=";
  FormReader form;
  form.next_ = std::move(next);
  for (const auto parameter : split(content_type, ';')) {
    if (!to_lower(trim(parameter)).starts_with(key)) continue;
    form.delimiter_ = trim(parameter).substr(key.size());
    std::erase(form.delimiter_, '"');
  }
  if (form.delimiter_.empty() || form.delimiter_.size() > 70)
    return fail(ErrorKind::invalid, "the form needs a boundary of 1 to 70 bytes");
  form.delimiter_.insert(0, "\r\n--");
  return form;
}

Result<> FormReader::fill() {
  const std::string chunk = TRY(next_());
  if (chunk.empty()) return fail(ErrorKind::invalid, "the form is cut short");
  pending_ += chunk;
  return {};
}

Result<std::string> FormReader::read() {
  while (pending_.size() <= delimiter_.size()) TRY(fill());
  // The last bytes may be the start of a delimiter.
  std::string chunk =
      pending_.substr(0, std::min(pending_.find(delimiter_), pending_.size() - delimiter_.size()));
  pending_.erase(0, chunk.size());
  return chunk;
}

Result<std::optional<std::string>> FormReader::next_file() {
  while (!TRY(read()).empty()) continue;
  while (pending_.size() < delimiter_.size() + 2) TRY(fill());
  if (pending_.compare(delimiter_.size(), 2, "--") == 0) return std::nullopt;
  std::size_t end = 0;
  while ((end = pending_.find("\r\n\r\n", delimiter_.size())) == std::string::npos &&
         pending_.size() <= max_part_head)
    TRY(fill());
  if (end > max_part_head)
    return fail(ErrorKind::too_large, "a part's head is over {}", format_size(max_part_head));
  const std::string head = pending_.substr(0, end);
  pending_.erase(0, end + 4);
  if (head.find(" name=\"file\"") == std::string::npos)
    return fail(ErrorKind::invalid, "a form's parts must be called `file`");
  constexpr std::string_view key = " filename=\"";
  const std::size_t start = head.find(key);
  if (start == std::string::npos) return "";
  const std::string rest = head.substr(start + key.size());
  return unescape_name(rest.substr(0, rest.find('"')));
}

}  // namespace mayfly::gateway::e2b
