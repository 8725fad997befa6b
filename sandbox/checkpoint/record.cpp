#include "sandbox/checkpoint/record.h"

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"

namespace mayfly::checkpoint {
namespace {

// The first line is "mayfly-checkpoint VERSION SHA256". Its first two words stay the same in every version.
constexpr std::string_view magic = "mayfly-checkpoint";

}  // namespace

std::string encode_record(const Record& record) {
  const std::string fields = wire::encode(record);
  return fmt::format("{} {} {}\n{}", magic, format_version, sha256(fields), fields);
}

Result<Record> decode_record(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, bytes.find('\n'));
  const std::string_view fields = bytes.substr(std::min(head.size() + 1, bytes.size()));
  const auto words = split(head, ' ');
  const auto version =
      words.size() > 1 && words[0] == magic ? parse_number<std::uint64_t>(words[1]) : std::nullopt;
  if (version > format_version) {
    return fail("it is newer than this Mayfly: its format is version {}, and the latest known is {}",
                *version, format_version);
  }
  if (version > 0U && words.size() == 3 && words[2] == sha256(fields)) {
    const std::string added_since = version == 1U ? wire::encode(std::optional<Delivery>()) : "";
    if (auto record = wire::decode<Record>(std::string(fields) + added_since)) return record;
  }
  return fail("it is damaged: its record does not match its checksum");
}

std::vector<std::string> values_in(const Policy& policy, std::string_view key) {
  std::vector<std::string> values;
  for (const auto& [setting, value] : policy) {
    if (setting == key) values.push_back(value);
  }
  return values;
}

}  // namespace mayfly::checkpoint
