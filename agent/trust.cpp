#include "agent/trust.h"

#include <algorithm>

#include "agent/java_store.h"
#include "agent/protocol.h"
#include "lib/base/certificate_bundles.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {

Result<> trust(const std::string& certificates, ReadFile read, WriteFile write) {
  std::string roots;
  for (const char* path : system_bundles) {
    std::string bundle = read(path);
    if (bundle.empty()) continue;
    if (!bundle.ends_with(certificates)) bundle += "\n" + certificates;
    TRY(write(path, bundle));
    if (roots.empty()) roots = std::move(bundle);
  }
  if (roots.empty()) roots = certificates;
  TRY(write(java_store_path, make_java_store(roots)));
  return write(ca_bundle_path, roots);
}

std::string read_in_root(const std::string& path) {
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  return file ? read_to_end(file->get(), 16 * MiB, after(std::chrono::seconds(5))).value_or("") : "";
}

Result<> write_in_root(const std::string& path, std::string_view content) {
  TRY(make_directories(parent_path(path), 0755));
  return replace_file(real_path(path).value_or(path), content, 0644);
}

bool root_has_roots() {
  return std::ranges::any_of(system_bundles, [](const char* path) { return !read_in_root(path).empty(); });
}

}  // namespace mayfly::agent
