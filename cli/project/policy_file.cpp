#include "cli/project/policy_file.h"

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"
#include "sandbox/egress/egress.h"
#include "workspace/paths.h"
#include "workspace/protected_paths.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_file_size = 64 * KiB;
// The record of trust is this line and the file's fingerprint.
constexpr std::string_view trust_format = "mayfly trust 1\n";

std::string trust_path(const Project& project) { return project.state_folder() + "/trust"; }

// A symlink could lead to a file that a task may write, and a FIFO or a device could block for ever.
Result<std::string> read_regular_file(const std::string& path, std::size_t limit) {
  const Fd place = TRY(open_file(path, O_PATH | O_NOFOLLOW));
  if (!S_ISREG(TRY(status_of(place.get(), path)).st_mode))
    return fail("{} must be a regular file, and not a symlink, a FIFO or a device", path);
  auto bytes = read_to_end(TRY(open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)).get(), limit);
  if (!bytes && bytes.error().errnum == EFBIG) return fail("{} is over {}", path, format_size(limit));
  return bytes ? bytes : in_context(path, bytes.error());
}

// Finds faults before the user is asked to trust the file. The secrets need not be set for that.
Result<> check_sound(const std::vector<Assignment>& assignments) {
  TRY(check_fit_for_project(assignments));
  Spec spec = TRY(apply_assignments(assignments));
  for (SecretSpec& secret : spec.egress.secrets) secret.value = "not yet known";
  return validate(spec.egress);
}

Failure refuse_untrusted(const Project& project, std::string_view why) {
  return with_hint(fail("{} {}", project.file(), why), "`mayfly trust` shows what it would grant, and asks");
}

}  // namespace

std::string host_path_in(const Assignment& assignment) {
  if (assignment.setting->host_file == HostFile::none) return "";
  if (assignment.setting->host_file != HostFile::mount) return assignment.value;
  return parse_mount(assignment.value).value_or(MountSpec{}).host;
}

void resolve_host_path(Assignment& assignment, const std::string& folder) {
  const std::string path = host_path_in(assignment);
  if (path.empty()) return;
  // Twice, because the first pass may uncover a symlink, as in missing/../link.
  const std::string resolved =
      workspace::resolve_on_host("/", workspace::resolve_on_host("/", workspace::setting_path(folder, path)));
  assignment.value.replace(0, path.size(), resolved);
}

Result<> check_fit_for_project(const std::vector<Assignment>& assignments) {
  for (const auto& [setting, value, origin] : assignments) {
    if (setting == &setting_for("from"))
      return with_hint(fail("{}: a project's sandbox cannot be a copy, which keeps its old mounts", origin),
                       "use --setup");
    if (setting == &setting_for("entrypoint"))
      return fail("{}: a project's commands do not go through an entrypoint", origin);
  }
  return {};
}

Result<ProjectFile> ProjectFile::parse(const Project& project, std::string_view bytes) {
  ProjectFile file{TRY(parse_policy_file(project.file(), bytes))};
  Sha256 paths;
  for (Assignment& one : file.assignments) {
    resolve_host_path(one, project.root);
    const std::string path = host_path_in(one);
    if (path.empty()) continue;
    paths.update(sha256(path));
    if (one.setting->host_file != HostFile::read_file) continue;
    const auto content = read_regular_file(path, MiB);
    if (!content) return in_context(one.origin, content.error());
    paths.update(sha256(*content));
  }
  file.fingerprint = fmt::format("{}\n{}\n", sha256(bytes), paths.finish());
  return file;
}

Result<ProjectFile> ProjectFile::read(const Project& project) {
  ProjectFile file = TRY(parse(project, TRY(read_regular_file(project.file(), max_file_size))));
  TRY(check_sound(file.assignments));
  return file;
}

Result<ProjectFile> ProjectFile::read_trusted(const Project& project) {
  if (!project.has_file) return ProjectFile();
  const std::string bytes = TRY(read_regular_file(project.file(), max_file_size));
  const std::string record = read_file(trust_path(project)).value_or("");
  if (!record.starts_with(trust_format)) return refuse_untrusted(project, "is not trusted");
  const std::string trusted = record.substr(trust_format.size());
  if (!trusted.starts_with(sha256(bytes)))
    return refuse_untrusted(project, "has changed since you trusted it");
  ProjectFile file = TRY(parse(project, bytes));
  if (file.fingerprint != trusted)
    return refuse_untrusted(
        project, "names a path that leads elsewhere, or a file that has changed, since you trusted it");
  return file;
}

Result<> ProjectFile::trust(const Project& project) const {
  TRY(project.make_state_folder());
  return replace_file(trust_path(project), std::string(trust_format) + fingerprint);
}

}  // namespace mayfly::cli
