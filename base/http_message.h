// HTTP/1.1 requests and responses, as a server reads and writes them.
#pragma once

#include <http_parser.h>

#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly {

struct HttpRequest {
  std::string method;
  std::string path;                                          // as sent, with no escape decoded
  std::string query;                                         // after the question mark
  std::vector<std::pair<std::string, std::string>> headers;  // names are in lower case
  std::string body;
  std::vector<Fd> fds;  // passed with SCM_RIGHTS
};

struct HttpResponse {
  int status = 204;
  std::string body;
  std::string content_type = "application/json";
  std::string more_headers;  // each ends in CRLF
};

// Status line, headers and body.
std::string format_response(const HttpResponse& response, bool keep_alive);

// One piece of a chunked body. An empty one ends it.
std::string http_chunk(std::string_view bytes);

// Builds requests from a stream, one at a time.
class RequestParser {
 public:
  explicit RequestParser(std::size_t max_body_size);
  RequestParser(const RequestParser&) = delete;
  RequestParser& operator=(const RequestParser&) = delete;

  // Stops at the end of a request. Returns how much it used; an error's code is an HTTP status.
  Result<std::size_t> feed(std::string_view bytes);

  bool has_head() const { return has_head_; }
  bool is_complete() const { return HTTP_PARSER_ERRNO(&parser_) == HPE_PAUSED; }
  bool keeps_alive() const { return http_should_keep_alive(&parser_) != 0 && parser_.upgrade == 0; }
  bool take_wish_to_continue() { return std::exchange(wishes_to_continue_, false); }

  HttpRequest take_request();

  HttpRequest request;

 private:
  template <int (RequestParser::*take)(std::string_view)>
  static int relay(http_parser* parser, const char* bytes, std::size_t size);

  int refuse_size(std::string_view part, std::size_t limit);
  int add(std::string& text, std::string_view more);
  int add_target(std::string_view more) { return add(request.path, more); }
  int add_name(std::string_view more);
  int add_value(std::string_view more);
  int finish_head();
  int add_body(std::string_view more);

  http_parser parser_{};
  std::size_t max_body_size_;
  std::size_t head_size_ = 0;
  bool is_in_name_ = false;
  bool has_head_ = false;
  bool wishes_to_continue_ = false;
  std::optional<Error> fault_;
};

}  // namespace mayfly
