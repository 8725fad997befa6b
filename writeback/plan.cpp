#include "writeback/plan.h"

#include "lib/base/wire.h"

namespace mayfly::writeback {
namespace {

// Raise it with any change to the fields of a Plan, or of what one holds.
constexpr std::string_view plan_version = "mayfly plan 1\n";

}  // namespace

std::string encode_plan(const Plan& plan) { return std::string(plan_version) + wire::encode(plan); }

Result<Plan> decode_plan(std::string_view bytes) {
  if (!bytes.starts_with(plan_version))
    return fail("its plan is damaged, or is from a later release of Mayfly");
  auto plan = wire::decode<Plan>(bytes.substr(plan_version.size()));
  if (!plan || !is_sound(plan->changes)) return fail("its plan is damaged");
  return plan;
}

}  // namespace mayfly::writeback
