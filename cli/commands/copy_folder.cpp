#include "cli/commands/copy_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/files.h"
#include "workspace/review/archive.h"

namespace mayfly::cli {
namespace {

// The name that a source has inside a target folder; empty if it stands for its content.
std::string name_inside(std::string source) {
  while (source.size() > 1 && source.ends_with('/')) source.pop_back();
  const std::string name = std::filesystem::path(source).filename();
  return name == "." || name == ".." ? "" : name;
}

api::Target archive_target(const api::Route& route, const GuestFile& folder, const Words& exclude,
                           const Words& include) {
  api::Target target = route(folder.sandbox).with("path", folder.path);
  for (const auto& pattern : exclude) target = target.with("exclude", pattern);
  for (const auto& pattern : include) target = target.with("include", pattern);
  return target;
}

}  // namespace

Result<GuestEntry> GuestEntry::find(const PoolClient& pool, const GuestFile& file) {
  const auto entry = TRY(api::read<api::FileInfo>(
      pool.call(api::stat_path(file.sandbox).with("follow", true).with("path", file.path))));
  return GuestEntry{entry.path, entry.type == "folder",
                    static_cast<unsigned>(std::strtoul(entry.mode.c_str(), nullptr, 8) & 0777)};
}

Result<> copy_folder_in(const PoolClient& pool, const std::string& source, unsigned mode, GuestFile target,
                        const Patterns& patterns) {
  if (target.path.empty()) target.path = ".";
  const auto there = GuestEntry::find(pool, target);
  if (target.path.ends_with('/') || (there && there->is_folder)) target.path += "/" + name_inside(source);
  ArchiveRequest request{source, patterns.exclude, patterns.include};
  const Spool tar = TRY(tar_folder(TRY(Home::open()), request));
  for (const auto& note : tar.notes) tell_user(note);
  const auto route = archive_target(api::put_archive, target, request.exclude, request.include)
                         .with("mode", fmt::format("{:o}", mode));
  for (const auto& note : notes_in(TRY(pool.upload(route, std::bind_front(&Spool::read, &tar)))))
    tell_user(note);
  return {};
}

Result<int> copy_folder_out(const PoolClient& pool, const GuestFile& source, const GuestEntry& entry,
                            std::string target, const Patterns& patterns) {
  const auto download = [&](int file) -> Result<> {
    return TRY(pool.open(archive_target(api::get_archive, source, patterns.exclude, patterns.include)
                             .with("notes", true)))
        .receive_after_notes(tell_user, [&](std::string_view bytes) { return write_all(file, bytes); });
  };
  if (target == "-") return download(STDOUT_FILENO).map([] { return 0; });
  if (target.ends_with('/') || exists(target + "/.")) target += "/" + name_inside(source.path);
  const Home home = TRY(Home::open());
  const Spool tar = TRY(make_spool(home));
  TRY(download(tar.file.get()));
  if (!exists(target)) TRY(check(::mkdir(target.c_str(), entry.mode | S_IRWXU), "cannot create {}", target));
  // Only the notes use the guest's name for the folder, and a mount cannot be at the root.
  std::string guest = std::filesystem::path(entry.path + "/").lexically_normal().parent_path();
  if (guest == "/" || !guest.starts_with('/')) guest = "/copy";
  const WritebackReport report =
      TRY(untar_into(home, {target, patterns.exclude, patterns.include}, guest, tar));
  for (const auto& note : report.notes) tell_user(note);
  return report.outcome == Writeback::complete ? 0 : failure_status;
}

}  // namespace mayfly::cli
