#include "base/http_message.h"

#include <algorithm>

#include "base/text.h"

namespace mayfly {

std::string format_response(const HttpResponse& response, bool keep_alive) {
  std::string text = fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n", response.status,
                                 http_status_str(static_cast<http_status>(response.status)),
                                 keep_alive ? "keep-alive" : "close");
  if (response.status != 204) {
    text += fmt::format("Content-Type: {}\r\nContent-Length: {}\r\n", response.content_type,
                        response.body.size());
  }
  return text.append(response.more_headers).append("\r\n").append(response.body);
}

std::string http_chunk(std::string_view bytes) { return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes); }

RequestParser::RequestParser(std::size_t max_body_size) : max_body_size_(max_body_size) {
  http_parser_init(&parser_, HTTP_REQUEST);
  parser_.data = this;
}

template <int (RequestParser::*take)(std::string_view)>
int RequestParser::relay(http_parser* parser, const char* bytes, std::size_t size) {
  return (static_cast<RequestParser*>(parser->data)->*take)({bytes, size});
}

Result<std::size_t> RequestParser::feed(std::string_view bytes) {
  static constexpr http_parser_settings callbacks{
      .on_url = relay<&RequestParser::add_target>,
      .on_header_field = relay<&RequestParser::add_name>,
      .on_header_value = relay<&RequestParser::add_value>,
      .on_headers_complete =
          [](http_parser* p) { return static_cast<RequestParser*>(p->data)->finish_head(); },
      .on_body = relay<&RequestParser::add_body>,
      .on_message_complete =
          [](http_parser* p) {
            http_parser_pause(p, 1);
            return 0;
          },
  };
  const std::size_t used = http_parser_execute(&parser_, &callbacks, bytes.data(), bytes.size());
  const http_errno error = HTTP_PARSER_ERRNO(&parser_);
  if (fault_) return Failure(*fault_);
  if (error == HPE_OK || error == HPE_PAUSED) return used;
  return Failure(
      Error{.message = fmt::format("malformed HTTP: {}", http_errno_description(error)), .errnum = 400});
}

HttpRequest RequestParser::take_request() {
  http_parser_pause(&parser_, 0);
  head_size_ = 0;
  has_head_ = false;
  return std::exchange(request, {});
}

int RequestParser::refuse_size(std::string_view part, std::size_t limit) {
  fault_ =
      Error{.message = fmt::format("the request's {} is larger than {} bytes", part, limit), .errnum = 413};
  return -1;
}

int RequestParser::add(std::string& text, std::string_view more) {
  constexpr std::size_t max_head_size = 16 * 1024;
  head_size_ += more.size();
  if (head_size_ > max_head_size) return refuse_size("head", max_head_size);
  text += more;
  return 0;
}

int RequestParser::add_name(std::string_view more) {
  if (!std::exchange(is_in_name_, true)) request.headers.emplace_back();
  return add(request.headers.back().first, to_lower(more));
}

int RequestParser::add_value(std::string_view more) {
  is_in_name_ = false;
  return add(request.headers.back().second, more);
}

int RequestParser::finish_head() {
  is_in_name_ = false;
  has_head_ = true;
  request.method = http_method_str(static_cast<http_method>(parser_.method));
  if (const auto mark = request.path.find('?'); mark != std::string::npos) {
    request.query = request.path.substr(mark + 1);
    request.path.resize(mark);
  }
  wishes_to_continue_ = std::ranges::any_of(request.headers, [](const auto& header) {
    return header.first == "expect" && to_lower(header.second) == "100-continue";
  });
  const bool too_large = (parser_.flags & F_CONTENTLENGTH) != 0 && parser_.content_length > max_body_size_;
  return too_large ? refuse_size("body", max_body_size_) : 0;
}

int RequestParser::add_body(std::string_view more) {
  if (more.size() > max_body_size_ - request.body.size()) return refuse_size("body", max_body_size_);
  request.body += more;
  return 0;
}

}  // namespace mayfly
