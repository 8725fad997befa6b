#include "tests/unit/workspace/fixture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "agent/changes.h"
#include "agent/update.h"
#include "base/process.h"
#include "base/text.h"
#include "base/unix_socket.h"

namespace mayfly {
namespace {

std::string shell(const std::string& folder, const std::string& script) {
  const auto output = run_for_output({"sh", "-ec", fmt::format("umask 022; cd {}; {}", folder, script)});
  if (!output) FAIL(script << "\n" << output.error().hint);
  return *output;
}

}  // namespace

Fixture::Fixture() {
  for (const auto& path : {source, home.cache, home.run}) must(make_directories(path, 0755));
  spec.mounts = {{source, "/work", true}};
  must(write_file(folder / "gitconfig",
                  "[user]\nname = Caller\nemail = caller@example.com\n"
                  "[init]\ndefaultBranch = main\n"));
  ::setenv("GIT_CONFIG_GLOBAL", (folder / "gitconfig").c_str(), 1);
  ::setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
  for (const char* name : {"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_DIR", "GIT_INDEX_FILE"})
    ::unsetenv(name);
}

std::string Fixture::host(const std::string& script) const { return shell(source, script); }

std::string Fixture::guest(const std::string& script, std::size_t disk) const {
  return shell(layer("merged", disk), "export GIT_CONFIG_GLOBAL=/dev/null; " + script);
}

std::string Fixture::layer(const std::string& name, std::size_t disk) const {
  return folder / fmt::format("guest/{}-{}", name, disk);
}

Result<> Fixture::try_start() {
  workspace = TRY(Workspace::prepare(spec, home, "box"));
  TRY(remove_tree(folder / "guest"));
  TRY(make_directories(folder / "guest"));
  log_ = TRY(BoundaryLog::open(folder / "guest/log", "box"));
  workspace->log_inputs(*log_);
  for (std::size_t disk = 0; disk < workspace->disks().size(); ++disk) {
    shell(
        folder.path(),
        fmt::format(
            "PATH=$PATH:/usr/sbin fsck.erofs --extract={0} --preserve-perms /proc/{1}/fd/{2}; cp -a {0} {3}",
            layer("lower", disk), ::getpid(), workspace->disks()[disk].file.get(), layer("merged", disk)));
  }
  return {};
}

Workspace::OpenStream Fixture::scanner(std::vector<std::jthread>& agents, bool omits_known) const {
  return [this, &agents, omits_known](std::size_t disk) -> Result<Fd> {
    auto ends = TRY(make_socket_pair());
    agents.emplace_back([merged = TRY(open_file(layer("merged", disk), O_RDONLY)),
                         lower = TRY(open_file(layer("lower", disk), O_RDONLY)),
                         known = omits_known ? workspace->known_files(disk) : "",
                         socket = std::move(ends.second)] {
      (void)agent::stream_changes(merged.get(), lower.get(), -1, socket.get(), known);
    });
    return std::move(ends.first);
  };
}

WritebackReport Fixture::write_back() {
  std::vector<std::jthread> agents;
  return workspace->write_back(scanner(agents, true), no_deadline, *log_, check_disks);
}

std::string Fixture::next_stream() const {
  std::vector<std::jthread> agents;
  return must(read_to_end(must(scanner(agents, true)(0)).get(), GiB));
}

Lines Fixture::save_patch(const Spool& patch) const {
  const Fd file = must(open_file(folder / "patch", O_WRONLY | O_CREAT | O_TRUNC));
  must(patch.read([&](std::string_view bytes) { return write_all(file.get(), bytes); }));
  return patch.notes;
}

Result<Lines> Fixture::diff(const DiffRequest& request) {
  std::vector<std::jthread> agents;
  return save_patch(TRY(workspace->diff(request, scanner(agents), no_deadline, *log_)));
}

Result<std::string> Fixture::update(std::size_t disk, const Spool& steps) const {
  ::lseek(steps.file.get(), 0, SEEK_SET);
  return agent::apply_update(TRY(open_file(layer("merged", disk), O_RDONLY)).get(), steps.file.get(),
                             {::getuid(), ::getgid()}, workspace->disks()[disk].single_file);
}

Result<RefreshReport> Fixture::refresh(const RefreshRequest& request, const std::string& meanwhile) {
  std::vector<std::jthread> agents;
  const auto send = [&](std::size_t disk, const Spool& steps) {
    guest(meanwhile, disk);
    return update(disk, steps);
  };
  return workspace->refresh(
      request, scanner(agents), send, [] { return no_deadline; }, *log_);
}

Result<Lines> Fixture::get_archive(const ArchiveRequest& request) {
  std::vector<std::jthread> agents;
  Lines notes =
      save_patch(TRY(workspace->make_archive(request, TRY(scanner(agents)(0)).get(), no_deadline, *log_)));
  host("mv ../patch ../tar");
  return notes;
}

Result<Lines> Fixture::put_archive(const ArchiveRequest& request) {
  std::string tar = TRY(read_file(folder / "tar", GiB));
  const Upload upload = TRY(workspace->take_archive(
      request, [&] { return std::exchange(tar, {}); }, *log_));
  if (const std::string path = TRY(update(0, upload.update)); !path.empty())
    return fail("{} is in the way", path);
  return upload.update.notes;
}

WritebackReport Fixture::write_back_stream(const std::string& stream, Deadline deadline) {
  const auto open_stream = [&](std::size_t) -> Result<Fd> {
    Fd file(::memfd_create("stream", MFD_CLOEXEC));
    TRY(write_all_at(file.get(), stream, 0));
    return file;
  };
  return workspace->write_back(open_stream, deadline, *log_);
}

Lines Fixture::clear_up() const {
  std::uint64_t freed = 0;
  return clear_up_write_backs(home, std::chrono::hours(1), freed);
}

Lines Fixture::logged(const std::string& event, const Lines& fields) const {
  Lines found;
  const std::string text = must(read_file(log_->path(), 64 * MiB));
  for (const auto line : split_lines(text)) {
    const Json record = must(parse_json(line));
    if (record["event"] != event) continue;
    found.push_back(record["path"]);
    for (const auto& field : fields) {
      if (!record.contains(field)) continue;
      found.back() +=
          " " + (record[field].is_string() ? record[field].get<std::string>() : dump_json(record[field]));
    }
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::string Fixture::listing(const std::string& path) const {
  return shell(path, "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort");
}

bool mentions(const Lines& notes, std::string_view words) {
  const std::string all = join(notes, "\n");
  if (all.find(words) == std::string::npos) MESSAGE(all);
  return all.find(words) != std::string::npos;
}

}  // namespace mayfly

doctest::String doctest::StringMaker<mayfly::Lines>::convert(const mayfly::Lines& lines) {
  return mayfly::join(lines, "\n").c_str();
}
