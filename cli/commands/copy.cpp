// `mayfly cp`: a file or a folder into or out of a pool's sandbox.

#include "cli/commands/copy.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/remote/client.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/units.h"
#include "workspace/content.h"
#include "workspace/review/archive.h"

namespace mayfly::cli {
namespace {

struct GuestFile {
  std::string sandbox;
  std::string path;
};

// What is at a guest path, with symlinks followed.
struct GuestEntry {
  std::string path;  // absolute
  bool is_folder = false;
  unsigned mode = 0;
};

struct Patterns {
  Words exclude;
  Words include;
};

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

Result<GuestEntry> find_guest_entry(const PoolClient& pool, const GuestFile& file) {
  const auto entry = TRY(api::read<api::FileInfo>(
      pool.call(api::stat_path(file.sandbox).with("follow", true).with("path", file.path))));
  return GuestEntry{entry.path, entry.type == "folder",
                    static_cast<unsigned>(std::strtoul(entry.mode.c_str(), nullptr, 8) & 0777)};
}

// A folder travels as a tar. As with `cp -r`, a target that is a folder gets the source inside it, unless the
// source ends in `/.`.
Result<> copy_folder_in(const PoolClient& pool, const std::string& source, unsigned mode, GuestFile target,
                        const Patterns& patterns) {
  if (target.path.empty()) target.path = ".";
  const auto there = find_guest_entry(pool, target);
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

// A target of `-` is standard output, which gets the tar. Returns the exit status.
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

// As for scp, a colon after a slash is part of a host path.
std::optional<GuestFile> parse_guest_file(const std::string& word) {
  const auto mark = word.find_first_of(":/");
  if (mark == std::string::npos || word[mark] != ':') return std::nullopt;
  return GuestFile{word.substr(0, mark), word.substr(mark + 1)};
}

Result<> copy_in(const PoolClient& pool, const std::string& source, GuestFile target,
                 const Patterns& patterns) {
  const Fd file = TRY(source == "-" ? duplicate(STDIN_FILENO) : open_file(source, O_RDONLY));
  const auto status = TRY(status_of(file.get(), source));
  if (S_ISDIR(status.st_mode)) return copy_folder_in(pool, source, status.st_mode & 0777, target, patterns);
  if (source != "-" && (target.path.empty() || target.path.ends_with('/'))) target.path += file_name(source);
  const unsigned mode = S_ISREG(status.st_mode) ? status.st_mode & 0777 : 0644;
  api::Request request = TRY(pool.open(
      api::put_file(target.sandbox).with("path", target.path).with("mode", fmt::format("{:o}", mode)),
      std::nullopt));
  for (std::string chunk(64 * KiB, '\0');;) {
    const auto count = read_some(file.get(), chunk);
    if (!count) return in_context(source, count.error());
    // If the pool has stopped reading, its answer says why.
    if (!request.send({chunk.data(), *count}) || *count == 0) break;
  }
  return request.receive([](std::string_view) { return Result<>(); });
}

Result<> download(const PoolClient& pool, const GuestFile& source, const Fd& file, const std::string& name) {
  return TRY(pool.open(api::get_file(source.sandbox).with("path", source.path)))
      .receive([&](std::string_view bytes) {
        const auto written = write_all(file.get(), bytes);
        return written ? written : in_context(name, written.error());
      });
}

Result<> copy_out(const PoolClient& pool, const GuestFile& source, unsigned mode, std::string target) {
  if (target == "-") return download(pool, source, TRY(duplicate(STDOUT_FILENO)), "standard output");
  if (target.ends_with('/') || exists(target + "/.")) target += "/" + file_name(source.path);
  struct stat old {};
  const bool replaces = ::stat(target.c_str(), &old) == 0;
  if (replaces && (!S_ISREG(old.st_mode) || target.starts_with("/dev/std")))
    return download(pool, source, TRY(open_file(target, O_WRONLY | O_APPEND)), target);

  // A copy that fails leaves the old file as it was.
  const std::string place = TRY(replaces ? real_path(target) : absolute_path(target));
  const std::string draft =
      fmt::format("{}/.mayfly-cp-{}", TRY(real_path(parent_path(place))), random_hex(6));
  const Fd file = TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL, mode | S_IRUSR | S_IWUSR));
  const auto copied = [&]() -> Result<> {
    // Whoever may read the old file may run the new one, if that is a program.
    const mode_t kept = (old.st_mode & 0777) | ((mode & S_IXUSR) != 0 ? (old.st_mode & 0444) >> 2 : 0);
    if (const auto old_file = open_file(place, O_RDONLY))
      TRY(workspace::copy_attributes(old_file->get(), file.get()));
    if (replaces) TRY(check(::fchmod(file.get(), kept), "cannot keep the mode of {}", target));
    TRY(download(pool, source, file, target));
    TRY(check(::rename(draft.c_str(), place.c_str()), "cannot write {}", target));
    return {};
  };
  auto done = copied();
  if (!done) ::unlink(draft.c_str());
  return done;
}

}  // namespace

Result<> copy_content_in(const PoolClient& pool, const std::string& folder, const std::string& sandbox,
                         const std::string& target) {
  return copy_folder_in(pool, folder + "/.", S_IRWXU, {sandbox, target}, {});
}

Result<int> cp_command(const Words& words) {
  Arguments arguments(
      "mayfly cp [OPTIONS] FILE ID:PATH | ID:PATH FILE",
      "Copy a file or a folder into or out of a sandbox that `mayfly create` made, and log each hash.\n"
      "A folder meets the guards of a mount.\n"
      "A FILE of - is standard input or output. A PATH that ends in / is a folder to copy into.",
      "  mayfly cp input.csv \"$id:/data/\"\n"
      "  mayfly cp \"$id:/tmp/chart.png\" .\n");
  PoolClient pool;
  Patterns patterns;
  arguments.options("--exclude", "GLOB", patterns.exclude, "Leave matching paths out of a folder");
  arguments.options("--include", "GLOB", patterns.include, "Let an excluded or withheld path through");
  pool.declare(arguments);
  const Words places = TRY(arguments.parse(words, 2));
  if (places.size() != 2) return fail("name a source and a destination");
  const auto source = parse_guest_file(places[0]);
  const auto target = parse_guest_file(places[1]);
  if (source.has_value() == target.has_value())
    return with_hint(fail("exactly one side must be ID:PATH"),
                     "put ./ before a host file whose name has a colon");
  if (target) return copy_in(pool, places[0], *target, patterns).map([] { return 0; });
  const GuestEntry entry = TRY(find_guest_entry(pool, *source));
  if (entry.is_folder) return copy_folder_out(pool, *source, entry, places[1], patterns);
  TRY(copy_out(pool, *source, entry.mode, places[1]));
  return 0;
}

}  // namespace mayfly::cli
