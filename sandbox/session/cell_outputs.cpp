#include "sandbox/session/cell_outputs.h"

namespace mayfly {

Result<> CellOutputReader::feed(std::string_view bytes, const Take& take) {
  constexpr std::size_t header_size = sizeof(std::uint64_t);
  constexpr std::uint64_t max_forms = 64;
  std::string_view rest = pending_.append(bytes);
  const auto number_at = [&](std::size_t index) {
    return agent::decode<std::uint64_t>(rest.substr(index * header_size, header_size)).value_or(0);
  };
  while (rest.size() >= header_size) {
    const std::uint64_t size = number_at(0);
    if (size < 2 * header_size || size > agent::max_cell_output_size)
      return fail("a cell's result has a size that none can have");
    if (rest.size() < header_size + size) break;
    // A million tiny forms would take many times their size in memory.
    if (number_at(2) > max_forms) return fail("a cell's result has more than {} forms", max_forms);
    auto output = TRY(agent::decode<agent::CellOutput>(rest.substr(header_size, size)));
    if (output.type > agent::CellOutput::Type::exception) return fail("a cell's result is of no known type");
    TRY(take(output));
    rest.remove_prefix(header_size + size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return {};
}

}  // namespace mayfly
