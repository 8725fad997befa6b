// The proxy is built on the types of rules/, and uses their names without a prefix.
#pragma once

#include "lib/rules/settings.h"

namespace mayfly::proxy {
using namespace rules;
}
