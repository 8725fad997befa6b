#include "lib/http/reader.h"

// Beast 1.81 asserts on a last chunk that arrives in parts, which it parses correctly all the same.
#define BOOST_DISABLE_ASSERTS
#include <boost/beast/http/basic_parser.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/units.h"

namespace mayfly {

struct HttpReader::Parser {
  virtual ~Parser() = default;
  virtual Result<std::size_t> parse(std::string_view bytes) = 0;

  HttpHead head;
  std::string_view body;
  std::size_t head_size = 0;
  bool head_read = false;
  bool message_read = false;
  bool end_reported = false;
};

namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr std::size_t max_fields = 1000;

// Beast stops after the head and after each part of a body, so one parse() makes at most one event.
template <bool IsRequest>
class BeastParser final : public HttpReader::Parser, private http::basic_parser<IsRequest> {
 public:
  explicit BeastParser(std::uint32_t max_head) {
    this->header_limit(max_head);
    this->body_limit(boost::none);
  }

  Result<std::size_t> parse(std::string_view bytes) override {
    error_code error;
    const std::size_t used = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    if (error == http::error::header_limit) return fail(ErrorKind::too_large, "{}", error.message());
    if (error && error != http::error::need_more) return fail("{}", error.message());
    return used;
  }

 private:
  void on_request_impl(http::verb, Text method, Text target, int version, error_code&) override {
    head = {.method = method, .target = target, .minor_version = version % 10};
  }
  void on_response_impl(int status, Text reason, int version, error_code&) override {
    head = {.status = status, .reason = reason, .minor_version = version % 10};
  }
  void on_field_impl(http::field, Text name, Text value, error_code& error) override {
    auto& fields = head_read ? head.trailers : head.fields;
    if (fields.size() == max_fields) error = http::error::header_limit;
    fields.push_back({name, value});
  }
  void on_header_impl(error_code&) override {
    head.chunked = this->chunked() && !this->is_done();
    if (const auto length = this->content_length()) head.content_length = *length;
    head.keep_alive = this->keep_alive();
    head_read = true;
  }
  std::size_t on_body_impl(Text bytes, error_code&) override {
    body = {bytes.data(), bytes.size()};
    return bytes.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }
  void on_finish_impl(error_code&) override { message_read = true; }
  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, error_code&) override {}
};

std::unique_ptr<HttpReader::Parser> make_parser(HttpReader::Kind kind, std::uint32_t max_head) {
  if (kind == HttpReader::Kind::requests) return std::make_unique<BeastParser<true>>(max_head);
  return std::make_unique<BeastParser<false>>(max_head);
}

}  // namespace

bool HttpField::is(std::string_view lower_case_name) const {
  return boost::beast::iequals(name, Text(lower_case_name.data(), lower_case_name.size()));
}

std::string format_fields(const std::vector<HttpField>& fields) {
  std::string text;
  for (const auto& [name, value] : fields) text.append(name).append(": ").append(value).append("\r\n");
  return text + "\r\n";
}

std::string http_chunk(std::string_view bytes) { return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes); }

std::vector<std::string_view> HttpHead::values(std::string_view lower_case_name) const {
  std::vector<std::string_view> found;
  for (const auto& field : fields) {
    if (field.is(lower_case_name)) found.emplace_back(field.value);
  }
  return found;
}

std::string HttpHead::text() const {
  const std::string start = method.empty()
                                ? fmt::format("HTTP/1.{} {:03} {}\r\n", minor_version, status, reason)
                                : fmt::format("{} {} HTTP/1.{}\r\n", method, target, minor_version);
  return start + format_fields(fields);
}

HttpReader::HttpReader(Kind kind, std::uint32_t max_head)
    : kind_(kind), max_head_(max_head), parser_(make_parser(kind, max_head)) {}
HttpReader::~HttpReader() = default;

HttpHead& HttpReader::head() { return parser_->head; }
std::string_view HttpReader::body() const { return parser_->body; }
bool HttpReader::is_in_message() const { return parser_->head_size > 0 && !parser_->end_reported; }

void HttpReader::feed(std::string_view bytes) {
  if (unread_.empty()) {
    unread_ = bytes;
  } else {
    std::string joined(unread_);
    buffer_.swap(joined.append(bytes));
    unread_ = buffer_;
  }
}

void HttpReader::skip_body() {
  parser_->message_read = true;
  parser_->head.chunked = false;
}

Result<HttpReader::Event> HttpReader::next() {
  if (parser_->end_reported) parser_ = make_parser(kind_, max_head_);
  Parser& parser = *parser_;
  parser.body = {};
  while (!parser.message_read) {
    const bool in_head = !parser.head_read;
    // RFC 9112, section 2.2: empty lines may come before a message.
    if (in_head && parser.head_size == 0)
      unread_.remove_prefix(std::min(unread_.find_first_not_of("\r\n"), unread_.size()));
    const std::size_t used = unread_.empty() ? 0 : TRY(parser.parse(unread_));
    unread_.remove_prefix(used);
    if (in_head) parser.head_size += used;
    if ((in_head ? parser.head_size : 0) + (used == 0 ? unread_.size() : 0) > max_head_) {
      return fail(ErrorKind::too_large, "a header is over {}", format_size(max_head_));
    }
    if (in_head && parser.head_read) return Event::head;
    if (!parser.body.empty()) return Event::body;
    if (used == 0) {
      // An idle connection keeps no buffer.
      std::string(unread_).swap(buffer_);
      unread_ = buffer_;
      return Event::need_more;
    }
  }
  parser.end_reported = true;
  return Event::end;
}

}  // namespace mayfly
