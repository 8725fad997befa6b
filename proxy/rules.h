// The proxy is built on the types of rules/, and uses their names without a prefix.
#pragma once

#include "rules/settings.h"

namespace mayfly::proxy {
using namespace rules;
}
