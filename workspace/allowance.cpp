#include "workspace/allowance.h"

#include "lib/base/error_kind.h"

namespace mayfly::workspace {

Result<> Allowance::count_entry(std::size_t text_bytes) {
  name_bytes += text_bytes;
  if (++entries > max_entries) return fail(ErrorKind::too_large, "over {} entries changed", max_entries);
  if (name_bytes <= max_change_name_bytes) return {};
  return fail(ErrorKind::too_large, "the changed paths' names come to over {}",
              format_size(max_change_name_bytes));
}

Result<> Allowance::count_bytes(std::uint64_t count) {
  if (count > max_bytes - bytes)
    return fail(ErrorKind::too_large, "the changes come to more than the disk limit of {}",
                format_size(max_bytes));
  bytes += count;
  return {};
}

Result<> Allowance::count_hole(std::uint64_t count) {
  if (count > max_hole_bytes - hole_bytes)
    return fail(ErrorKind::too_large, "the holes in sparse files come to over {}",
                format_size(max_hole_bytes));
  hole_bytes += count;
  return {};
}

}  // namespace mayfly::workspace
