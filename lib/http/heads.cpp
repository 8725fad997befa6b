#include "lib/http/heads.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/message.hpp>

namespace mayfly {

namespace {

namespace beast = boost::beast;

constexpr unsigned version = 11;

void add_fields(beast::http::fields& head, const std::vector<HttpField>& fields) {
  for (HttpField field : fields) {
    std::erase_if(field.value, [](char c) { return c == '\r' || c == '\n' || c == '\0'; });
    head.insert(field.name, field.value);
  }
}

}  // namespace

std::string request_head(std::string_view method, std::string_view target,
                         const std::vector<HttpField>& fields) {
  beast::http::request_header<> head;
  head.method_string({method.data(), method.size()});
  head.target({target.data(), target.size()});
  add_fields(head, fields);
  return beast::buffers_to_string(beast::http::fields::writer(head, version, head.method()).get());
}

std::string response_head(int status, const std::vector<HttpField>& fields) {
  beast::http::fields head;
  add_fields(head, fields);
  return beast::buffers_to_string(
      beast::http::fields::writer(head, version, static_cast<unsigned>(status)).get());
}

}  // namespace mayfly
