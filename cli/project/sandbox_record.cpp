#include "cli/project/sandbox_record.h"

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/store/store.h"
#include "sandbox/machine/leftovers.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

constexpr std::string_view record_prefix = "sandbox-";

}  // namespace

std::string SandboxRecord::path_for(const Project& project, const std::string& pool) {
  const bool is_socket = !pool.empty() && pool.find("://") == std::string::npos;
  std::string place = is_socket ? workspace::resolve_on_host(project.current_folder, pool) : pool;
  // Each key at a gateway may be another tenant's.
  if (!pool.empty() && !is_socket) place += "\n" + environment_variable("MAYFLY_KEY").value_or("");
  // Machines may share a state folder, as when it is in a home folder on the network.
  const std::string machine = read_file("/etc/machine-id").value_or("");
  return fmt::format("{}/{}{:.16}.json", project.state_folder(), record_prefix,
                     sha256(machine + "\n" + place));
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

void forget_gone_projects(const Home& home, Duration max_age,
                          const std::function<bool(const std::string& sandbox)>& is_needed) {
  for (const StoredEntry& entry : newest_first(projects_folder(home))) {
    const std::string folder = projects_folder(home) + "/" + entry.name;
    const auto root = read_file(folder + "/" + project_root_file);
    const auto found = real_path(root.value_or("/"));
    if (found || found.error().errnum != ENOENT || age_of(entry.used_ns) < max_age) continue;
    const auto may_lead_to_work = [&](const std::string& name) {
      if (!name.starts_with(record_prefix)) return false;
      const auto record = SandboxRecord::read(workspace::join_path(folder, name));
      return !record || !*record || is_needed((*record)->id);
    };
    if (std::ranges::none_of(names_in(folder), may_lead_to_work)) (void)remove_tree(folder);
  }
}

Result<std::string> project_sandbox_id(const std::string& pool) {
  const Project project = TRY(Project::find());
  if (const auto record = TRY(SandboxRecord::read(SandboxRecord::path_for(project, pool)))) return record->id;
  return with_hint(fail(ErrorKind::not_found, "the project {} has no sandbox", project.root),
                   "`mayfly shell` starts one");
}

}  // namespace mayfly::cli
