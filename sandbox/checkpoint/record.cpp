#include "sandbox/checkpoint/record.h"

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/store/formats.h"

namespace mayfly::checkpoint {

// The first line is "mayfly-checkpoint VERSION SHA256". Its first two words stay the same in every version.
std::string encode_record(const Record& record) {
  const std::string body = stored::encode_body(record);
  return fmt::format("{} {} {}\n{}", stored::checkpoint.name, stored::checkpoint.version, sha256(body), body);
}

Result<Record> decode_record(std::string_view bytes) {
  const stored::Format& format = stored::checkpoint;
  const std::string_view head = bytes.substr(0, bytes.find('\n'));
  const std::string_view body = bytes.substr(std::min(head.size() + 1, bytes.size()));
  const auto words = split(head, ' ');
  const auto version =
      words.size() > 1 && words[0] == format.name ? parse_number<std::uint64_t>(words[1]) : std::nullopt;
  if (version > format.version) {
    return fail("it is newer than this Mayfly: its format is version {}, and the latest known is {}",
                *version, format.version);
  }
  if (version.value_or(0) == 0 || words.size() != 3 || words[2] != sha256(body))
    return fail("it is damaged: its record does not match its checksum");
  return stored::decode_body<Record>(stored::Body::parse(body, version == 1U), "its record");
}

// Version 1 has no first line.
Result<Contents> decode_contents(std::string_view bytes) {
  if (bytes.starts_with(stored::checkpoint_contents.name))
    return stored::decode<Contents>(stored::checkpoint_contents, bytes, "it");
  return stored::decode_body<Contents>(stored::Body::parse(bytes, true), "it");
}

std::vector<std::string> values_in(const Policy& policy, std::string_view key) {
  std::vector<std::string> values;
  for (const auto& [setting, value] : policy) {
    if (setting == key) values.push_back(value);
  }
  return values;
}

}  // namespace mayfly::checkpoint
