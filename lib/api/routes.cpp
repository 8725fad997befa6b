#include "lib/api/routes.h"

#include "lib/base/error_kind.h"
#include "lib/base/text.h"

namespace mayfly::api {

namespace {

std::string_view path_of(std::string_view text) { return text.substr(0, text.find('?')); }

}  // namespace

Target Route::operator()(std::string_view first, std::string_view second) const {
  const bool has_id = path.find("{id}") != std::string_view::npos;
  return {this, std::string(has_id ? first : ""), std::string(has_id ? second : first)};
}

Result<Target> Target::parse(std::string_view method, std::string_view text) {
  const std::string_view path = path_of(text);
  for (const Route* route : routes) {
    if (route->method != (method == "HEAD" ? "GET" : method)) continue;
    if (auto values = match_path(route->path, path))
      return Target{route, std::move(values->id), std::move(values->item),
                    std::string(text.substr(std::min(path.size() + 1, text.size())))};
  }
  const auto methods = methods_for(text);
  if (methods.empty()) return fail(ErrorKind::not_found, "there is no route {}", path);
  return fail(ErrorKind::method_not_allowed, "{} takes {}", path, join(methods, " or "));
}

std::string Target::text() const {
  std::string path;
  for (const auto part : split(route->path.substr(1), '/'))
    path += "/" + (part == "{id}"     ? percent_encode(id)
                   : part == "{item}" ? percent_encode(item)
                                      : std::string(part));
  return query.empty() ? path : path + "?" + query;
}

std::vector<std::string> methods_for(std::string_view text) {
  std::vector<std::string> methods;
  for (const Route* route : routes) {
    if (!match_path(route->path, path_of(text))) continue;
    methods.emplace_back(route->method);
    if (route->method == "GET") methods.emplace_back("HEAD");
  }
  return methods;
}

}  // namespace mayfly::api
