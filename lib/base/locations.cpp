#include "lib/base/locations.h"

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"

namespace mayfly {
namespace {

Result<std::string> open_folder(const std::string& path) {
  TRY(make_directories(path));
  return real_path(path);
}

Result<std::string> xdg_folder(const std::string& variable, const std::string& under_home) {
  if (const auto set = environment_variable(variable); set && set->starts_with('/')) return *set + "/mayfly";
  const auto home = environment_variable("HOME");
  if (!home) return with_hint(fail("no folder for Mayfly's state: HOME is not set"), "set MAYFLY_HOME");
  return fmt::format("{}/{}/mayfly", *home, under_home);
}

}  // namespace

Result<Install> Install::find() {
  const std::string folder = parent_path(TRY(real_path("/proc/self/exe")));
  const std::string above = parent_path(folder);
  return Install{folder.ends_with("/lib/mayfly") ? parent_path(above) : above};
}

std::string Install::how_to_repair() const {
  return fmt::format("install the package again, or run `scripts/setup {}` in a checkout",
                     shell_quote(prefix));
}

Result<std::string> configuration_folder() { return xdg_folder("XDG_CONFIG_HOME", ".config"); }

Result<Home> Home::open() {
  const auto chosen = environment_variable("MAYFLY_HOME");
  Home home;
  home.data = TRY(open_folder(chosen ? *chosen : TRY(xdg_folder("XDG_STATE_HOME", ".local/state"))));
  auto cache = environment_variable("MAYFLY_CACHE_DIR");
  if (!cache) cache = chosen ? home.data + "/cache" : TRY(xdg_folder("XDG_CACHE_HOME", ".cache")) + "/stores";
  home.cache = TRY(open_folder(*cache));
  home.run = TRY(open_folder(environment_variable("MAYFLY_RUN_DIR").value_or(home.data + "/run")));
  return home;
}

}  // namespace mayfly
