// One direction of an HTTP/1.x connection, as a series of events. Beast does the parsing, and only
// reader.cpp includes its parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

struct HttpField {
  bool is(std::string_view lower_case_name) const;

  std::string name;
  std::string value;
};

// The fields as they go on the wire, with the empty line that ends them.
std::string format_fields(const std::vector<HttpField>& fields);

// The bytes, framed as one chunk of a chunked body. An empty chunk ends the body.
std::string http_chunk(std::string_view bytes);

struct HttpHead {
  std::vector<std::string_view> values(std::string_view lower_case_name) const;
  std::string text() const;

  std::string method;  // empty in a response
  std::string target;
  int status = 0;
  std::string reason;
  int minor_version = 1;
  std::vector<HttpField> fields;
  bool chunked = false;
  std::optional<std::uint64_t> content_length;
  bool keep_alive = false;
  std::vector<HttpField> trailers;  // filled by the message's end
};

class HttpReader {
 public:
  static constexpr std::uint32_t default_max_head = 65536;

  enum class Kind { requests, responses };
  enum class Event { need_more, head, body, end };

  // `max_head` also bounds a chunk's header, and the trailers. Past it, next() fails with
  // ErrorKind::too_large.
  explicit HttpReader(Kind kind, std::uint32_t max_head = default_max_head);
  ~HttpReader();

  // The bytes must stay where they are until next() asks for more.
  void feed(std::string_view bytes);
  Result<Event> next();

  // Valid from the head event to the end event.
  HttpHead& head();

  // The bytes of a body event, without chunk framing. Valid until the next call.
  std::string_view body() const;

  // After a head event: this message has no body, whatever its fields say.
  void skip_body();

  // What was fed and not yet parsed.
  std::string_view unread() const { return unread_; }

  // Whether some of a message has been parsed, and its end has not been reported.
  bool is_in_message() const;

  struct Parser;

 private:
  Kind kind_;
  std::uint32_t max_head_;
  std::unique_ptr<Parser> parser_;
  std::string_view unread_;
  std::string buffer_;  // holds the unread bytes when they span two feeds
};

}  // namespace mayfly
