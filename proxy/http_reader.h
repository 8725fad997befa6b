// One direction of an HTTP/1.x connection, as a series of events.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace mayfly::proxy {

struct HttpField {
  bool is(std::string_view lower_case_name) const;

  std::string name;
  std::string value;
};

// The fields as they go on the wire, with the empty line that ends them.
std::string format_fields(const std::vector<HttpField>& fields);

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
  std::vector<HttpField> trailers;  // filled by the message's end
};

class HttpReader {
 public:
  // Also bounds a chunk's header, and the trailers.
  static constexpr std::size_t max_head = 65536;

  enum class Kind { requests, responses };
  enum class Event { need_more, head, body, end };

  explicit HttpReader(Kind kind);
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

  struct Parser;

 private:
  Kind kind_;
  std::unique_ptr<Parser> parser_;
  std::string_view unread_;
  std::string buffer_;  // holds the unread bytes when they span two feeds
};

}  // namespace mayfly::proxy
