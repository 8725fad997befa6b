// The hosts behind `--allow-host @NAME`. docs/network.md lists them too.
#pragma once

#include <string_view>

namespace mayfly::rules {

struct Preset {
  std::string_view name;
  std::string_view hosts;  // separated by spaces
};

inline constexpr Preset presets[] = {
    {"@crates", "crates.io index.crates.io static.crates.io"},
    {"@debian", "deb.debian.org security.debian.org"},
    {"@github",
     "github.com api.github.com codeload.github.com raw.githubusercontent.com "
     "objects.githubusercontent.com release-assets.githubusercontent.com"},
    {"@npm", "registry.npmjs.org registry.yarnpkg.com"},
    {"@pypi", "pypi.org files.pythonhosted.org"},
};

}  // namespace mayfly::rules
