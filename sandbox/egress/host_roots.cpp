#include "sandbox/egress/host_roots.h"

#include "lib/base/certificate_bundles.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/units.h"

namespace mayfly {

std::string host_roots() {
  std::vector<std::string> paths(system_bundles.begin(), system_bundles.end());
  if (const auto named = environment_variable("SSL_CERT_FILE")) paths.insert(paths.begin(), *named);
  std::string roots;
  // Only the certificates are taken, since such a file may hold a private key too.
  for (auto path = paths.begin(); roots.empty() && path != paths.end(); ++path) {
    const std::string text = read_file(*path, 2 * MiB).value_or("");
    for (const auto body : certificates_in(text))
      roots.append(pem_begin).append(body).append(pem_end) += '\n';
  }
  return roots;
}

}  // namespace mayfly
