// All of the numeric limits at once: comparing them with ceilings, and showing them.
#pragma once

#include "lib/base/json.h"
#include "lib/policy/settings.h"

namespace mayfly {

// Each is as high as its type can go.
Limits no_limits();

// The settings whose limit in `asked` is above that in `most`. A limit that is not set is above any that is.
std::vector<const Setting*> limits_above(const Limits& asked, const Limits& most);

Limits lower_of(Limits first, const Limits& second);

// For a message.
std::string show_limit(const Setting& setting, const Limits& limits);

// For the log and the API.
Json describe_limits(const Limits& limits);

}  // namespace mayfly
