// mayfly-jailer: runs the VMM with nothing but what it needs. See docs/jailer.md.
#include <unistd.h>

#include "jailer/jail.h"
#include "jailer/options.h"
#include "lib/base/fd.h"
#include "lib/base/version.h"

namespace mayfly::jailer {
namespace {

constexpr int own_failure = 125;

Result<int> run(const std::vector<std::string>& arguments) {
  const Options options = TRY(parse_options(arguments));
  if (!options.show_help && !options.show_version) return run_jailed(options);
  TRY(write_all(STDOUT_FILENO, options.show_help ? usage() : "mayfly-jailer " MAYFLY_VERSION "\n"));
  return 0;
}

}  // namespace
}  // namespace mayfly::jailer

int main(int argc, char** argv) {
  const auto status = mayfly::jailer::run({argv + 1, argv + argc});
  if (!status) mayfly::report("mayfly-jailer", status.error());
  return status.value_or(mayfly::jailer::own_failure);
}
