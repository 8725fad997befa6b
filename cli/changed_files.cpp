#include "cli/changed_files.h"

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "lib/base/text.h"

namespace mayfly::cli {

Result<Json> parse_changed_files(std::string_view lines) {
  Json files = Json::array();
  for (const auto line : split_lines(lines)) files.push_back(TRY(parse_json(line)));
  return Result<Json>(tl::in_place, std::move(files));
}

std::string describe_changed_files(const Json& files) {
  std::string text;
  for (const Json& file : files)
    text += printable(fmt::format("{:<9}{}", field_text(file, "change"), field_text(file, "path"))) + "\n";
  return text;
}

}  // namespace mayfly::cli
