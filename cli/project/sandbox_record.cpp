#include "cli/project/sandbox_record.h"

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "sandbox/machine/leftovers.h"
#include "workspace/paths.h"

namespace mayfly::cli {

std::string SandboxRecord::path_for(const Project& project, const std::string& pool) {
  const bool is_socket = !pool.empty() && pool.find("://") == std::string::npos;
  std::string place = is_socket ? workspace::resolve_on_host(project.current_folder, pool) : pool;
  // Each key at a gateway may be another tenant's.
  if (!pool.empty() && !is_socket) place += "\n" + environment_variable("MAYFLY_KEY").value_or("");
  // Machines may share a state folder, as when it is in a home folder on the network.
  const std::string machine = read_file("/etc/machine-id").value_or("");
  return fmt::format("{}/sandbox-{:.16}.json", project.state_folder(), sha256(machine + "\n" + place));
}

Result<std::optional<SandboxRecord>> SandboxRecord::read(const std::string& path) {
  const auto text = read_file(path);
  if (!text && text.error().errnum == ENOENT) return std::nullopt;
  const auto record =
      text.and_then([](const std::string& bytes) { return parse_json(bytes); })
          .and_then([](const Json& fields) { return read_fields<SandboxRecord>(fields, "it"); });
  if (record && record->version == sandbox_record_version && is_sandbox_id(record->id)) return *record;
  return with_hint(
      record ? fail("{} is damaged, or from a later Mayfly", path) : in_context(path, record.error()),
      "remove that file, and the project's sandbox if `mayfly ls` lists it");
}

Result<std::string> project_sandbox_id(const std::string& pool) {
  const Project project = TRY(Project::find());
  if (const auto record = TRY(SandboxRecord::read(SandboxRecord::path_for(project, pool)))) return record->id;
  return with_hint(fail(ErrorKind::not_found, "the project {} has no sandbox", project.root),
                   "`mayfly shell` starts one");
}

}  // namespace mayfly::cli
