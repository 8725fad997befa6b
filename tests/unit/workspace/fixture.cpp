#include "tests/unit/workspace/fixture.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "agent/mounts/changes.h"
#include "agent/mounts/update.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"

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
  history_ = {{{"box"}}};
  for (std::size_t disk = 0; disk < workspace->disks().size(); ++disk) {
    shell(
        folder.path(),
        fmt::format(
            "PATH=$PATH:/usr/sbin fsck.erofs --extract={0} --preserve-perms /proc/{1}/fd/{2}; cp -a {0} {3}",
            layer("lower", disk), ::getpid(), workspace->disks()[disk].file.get(), layer("merged", disk)));
  }
  return {};
}

class Fixture::StandIn final : public workspace::Transport {
 public:
  explicit StandIn(Fixture& fixture, std::string meanwhile = "true")
      : f_(fixture), meanwhile_(std::move(meanwhile)) {}

  Result<workspace::ChangeStreams> take_changes(const workspace::StreamRequest& request) override {
    ++f_.history_.serial;
    const auto open = [this, request](std::size_t disk) -> Result<Fd> {
      std::string bytes = stream ? *stream : scan(disk, request);
      if (disk == 0) f_.last_stream = bytes;
      auto ends = TRY(make_socket_pair());
      senders_.emplace_back([bytes = std::move(bytes), socket = std::move(ends.second)] {
        (void)send_all(socket.get(), bytes);
      });
      return std::move(ends.first);
    };
    return workspace::ChangeStreams{f_.history_, open, f_.check_disks, deadline};
  }

  // It watches nothing, so its guest may always have changed.
  Result<agent::Activity> count_activity() override { return agent::Activity{f_.history_.serial + 1}; }

  Result<Lines> take_names(const workspace::StreamRequest& request) override {
    Lines names;
    for (std::size_t disk = 0; !stream && disk < request.left_out.size(); ++disk)
      names.push_back(scan(disk, request));
    return names;
  }

  Result<workspace::UpdateReceipt> send_update(std::size_t disk, const std::string& id,
                                               const Spool& steps) override {
    f_.guest(meanwhile_, disk);
    std::string in_the_way = TRY(f_.update(disk, steps));
    if (in_the_way.empty()) f_.history_.updates[disk] = id;
    return workspace::UpdateReceipt{in_the_way, f_.history_};
  }

  std::optional<std::string> stream;  // in place of the scanner's
  Deadline deadline = no_deadline;

 private:
  std::string scan(std::size_t disk, const workspace::StreamRequest& request) const {
    const auto for_disk = [&](const Lines& lists) { return disk < lists.size() ? lists[disk] : ""; };
    const auto left_out = must(agent::LeftOut::decode(f_.has_old_agent ? "" : for_disk(request.left_out)));
    auto ends = must(make_socket_pair());
    const std::jthread agent([&, merged = must(open_file(f_.layer("merged", disk), O_RDONLY)),
                              lower = must(open_file(f_.layer("lower", disk), O_RDONLY)),
                              socket = std::move(ends.second)] {
      (void)agent::stream_changes(merged.get(), lower.get(), -1, socket.get(), for_disk(request.known),
                                  left_out, request.names_only && !f_.has_old_agent);
    });
    std::string bytes = must(read_to_end(ends.first.get(), GiB));
    f_.all_streams += bytes;
    return bytes;
  }

  Fixture& f_;
  std::string meanwhile_;
  std::vector<std::jthread> senders_;
};

WritebackReport Fixture::write_back(const SyncRequest& request) {
  StandIn guest(*this);
  return must(workspace->write_back(guest, *log_, request));
}

Lines Fixture::end() {
  Lines notes = write_back().notes;
  std::ranges::move(workspace->name_left_behind(*log_), std::back_inserter(notes));
  return notes;
}

void Fixture::note_upload(const std::string& guest_path, const std::string& sha256) {
  history_.uploads.push_back({guest_path, sha256, history_.serial});
}

Lines Fixture::save_patch(const Spool& patch) const {
  const Fd file = must(open_file(folder / "patch", O_WRONLY | O_CREAT | O_TRUNC));
  must(patch.read([&](std::string_view bytes) { return write_all(file.get(), bytes); }));
  return patch.notes;
}

Result<Lines> Fixture::diff(const DiffRequest& request) {
  StandIn guest(*this);
  return save_patch(TRY(workspace->diff(request, guest, *log_)));
}

Result<std::string> Fixture::update(std::size_t disk, const Spool& steps) const {
  ::lseek(steps.file.get(), 0, SEEK_SET);
  return agent::apply_update(TRY(open_file(layer("merged", disk), O_RDONLY)).get(), steps.file.get(),
                             {::getuid(), ::getgid()}, workspace->disks()[disk].single_file);
}

Result<RefreshReport> Fixture::refresh(const RefreshRequest& request, const std::string& meanwhile) {
  StandIn guest(*this, meanwhile);
  return workspace->refresh(request, guest, *log_);
}

Result<Lines> Fixture::get_archive(const ArchiveRequest& request) {
  StandIn guest(*this);
  const Fd stream = TRY(TRY(guest.take_changes({})).open(0));
  Lines notes = save_patch(TRY(workspace->make_archive(request, stream.get(), no_deadline, *log_)));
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
  StandIn guest(*this);
  guest.stream = stream;
  guest.deadline = deadline;
  return must(workspace->write_back(guest, *log_));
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
