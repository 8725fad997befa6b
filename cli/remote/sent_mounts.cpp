#include "cli/remote/sent_mounts.h"

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/error_kind.h"
#include "base/files.h"
#include "base/random.h"
#include "base/store.h"
#include "base/text.h"
#include "base/wire.h"
#include "cli/log_reader.h"
#include "cli/remote/pieces.h"
#include "cli/streams.h"
#include "sandbox/checkpoint/stored_file.h"
#include "sandbox/records.h"
#include "workspace/archive.h"

namespace mayfly::cli {
namespace {

constexpr const char* label = "mayfly.mounts";
constexpr const char* first_state = "first";
constexpr std::string_view format_line = "mayfly-sent-mounts 1\n";

// A server's words become parts of paths.
bool is_hex(std::string_view text, std::size_t size) { return text.size() == size && from_hex(text); }

std::string key_in(const Json& described) {
  const Json* labels = JsonObject(described).find("labels");
  return labels != nullptr ? field_text(*labels, label) : "";
}

Words all_keys(const Home& home) { return list_directory(home.data + "/sent").value_or(Words()); }

Deadline stream_deadline() { return after(std::chrono::hours(24)); }

}  // namespace

SentMounts::SentMounts(PoolClient pool, Home home, std::string key)
    : pool_(std::move(pool)),
      home_(std::move(home)),
      key_(std::move(key)),
      folder_(home_.data + "/sent/" + key_) {}

SentMounts::~SentMounts() {
  if (is_new_) (void)remove_tree(folder_);
}

Result<std::unique_ptr<SentMounts>> SentMounts::send(const PoolClient& pool, const Spec& spec, Json& body) {
  if (!pool.is_remote()) return nullptr;
  for (const char* key : {"mounts", "exclude", "include", "protect", "discard", "changes_to"})
    body.erase(key);
  const WorkspaceSpec& asked = spec.workspace;
  if (!spec.from.empty() && (!asked.mounts.empty() || !asked.changes_to.empty()))
    return fail("behind a gateway, a copy takes neither -v nor --changes-to: it has its checkpoint's mounts");
  if (asked.mounts.empty()) return nullptr;
  std::unique_ptr<SentMounts> self(new SentMounts(pool, TRY(Home::open()), random_hex(16)));
  self->workspace_ = TRY(Workspace::prepare(asked, self->home_, "sent"));
  for (const auto& note : self->workspace_->notes()) tell_user(note);
  const auto& disks = self->workspace_->disks();
  body["disks"] = TRY(send_disks(pool, disks));
  body["labels"].push_back(fmt::format("{}={}", label, self->key_));

  self->is_new_ = true;
  self->lock_ = TRY(make_locked_directory(self->folder_));
  for (std::size_t disk = 0; disk < disks.size(); ++disk)
    TRY(checkpoint::link_or_copy(disks[disk].file.get(), self->lock_.get(), fmt::format("disk{}", disk)));
  self->state_ = {.exclude = asked.exclude,
                  .include = asked.include,
                  .discard = asked.discard,
                  .changes_to = asked.changes_to.empty() ? "" : TRY(real_path(asked.changes_to)),
                  .max_bytes = asked.max_bytes,
                  .log = spec.log.empty() ? "" : TRY(absolute_path(spec.log)),
                  .disks = disks.size()};
  TRY(self->store(first_state));
  return self;
}

Result<> SentMounts::adopt(const std::string& sandbox) {
  is_new_ = false;
  const bool has_default_log = state_.log.empty();
  TRY(open(sandbox));
  workspace_->log_inputs(*log_, has_default_log);
  TRY(store(sandbox_));
  return log_->status();
}

Result<std::unique_ptr<SentMounts>> SentMounts::find(const PoolClient& pool, const std::string& sandbox) {
  if (!pool.is_remote()) return nullptr;
  const Home home = TRY(Home::open());
  const auto live = pool.call("GET", sandbox_target(sandbox));
  if (!live && live.error().kind != ErrorKind::not_found) return Failure(live.error());
  const std::string id = live ? field_text(*live, "id") : sandbox;
  std::string key = live ? key_in(*live) : "";
  for (const auto& other : live || !is_hex(id, 12) ? Words() : all_keys(home)) {
    if (exists(fmt::format("{}/sent/{}/{}", home.data, other, id))) key = other;
  }
  if (key.empty()) return nullptr;
  std::unique_ptr<SentMounts> self(new SentMounts(pool, home, key));
  if (!is_hex(key, 32) || !exists(self->folder_))
    return fail(ErrorKind::conflict,
                "the mounts of {} were sent from another machine, or another state folder", id);
  self->lock_ = TRY(make_locked_directory(self->folder_));
  const bool is_known = is_hex(id, 12) && exists(self->folder_ + "/" + id);
  const std::string path = self->folder_ + "/" + (is_known ? id : first_state);
  const std::string bytes = TRY(read_file(path, 4 * GiB));
  const auto state =
      bytes.starts_with(format_line) ? wire::decode<State>(bytes.substr(format_line.size())) : fail("");
  if (!state) return fail("{} is damaged, or from a later release", path);
  self->state_ = *state;
  if (!exists(state->log)) self->state_.log.clear();
  if (!is_known) {
    // As on one machine, a copy of a sandbox that was kept from its source is kept from it too.
    self->state_.discard = state->discard || !state->changes_to.empty();
    self->state_.changes_to = self->state_.log = "";
    self->state_.is_copy = true;
  }
  TRY(self->open(id));
  return self;
}

Result<> SentMounts::open(const std::string& sandbox) {
  if (!is_hex(sandbox, 12)) return fail("the pool's answer has no id");
  sandbox_ = sandbox;
  if (state_.log.empty()) state_.log = TRY(default_log_path(home_, sandbox_));
  log_ = TRY(BoundaryLog::open(state_.log, sandbox_));
  Workspace::Saved saved{.state = state_.workspace, .is_same_sandbox = true};
  while (saved.disks.size() < state_.disks)
    saved.disks.push_back(TRY(open_at(lock_.get(), fmt::format("disk{}", saved.disks.size()), O_RDONLY)));
  workspace_ = TRY(Workspace::reopen({.exclude = state_.exclude,
                                      .include = state_.include,
                                      .discard = state_.discard,
                                      .changes_to = state_.changes_to,
                                      .max_bytes = state_.max_bytes},
                                     home_, sandbox_, std::move(saved)));
  return {};
}

Result<> SentMounts::store(const std::string& name) {
  state_.workspace = workspace_->save();
  return replace_file(folder_ + "/" + name, std::string(format_line) + wire::encode(state_));
}

std::string SentMounts::sync_request() const {
  Words known;
  for (std::size_t disk = 0; disk < state_.disks; ++disk)
    known.push_back(to_base64(workspace_->known_files(disk, state_.disks)));
  return dump_json({{"known", known}});
}

Result<> SentMounts::ask_guest() const {
  const Json answer = TRY(pool_.call("POST", sandbox_target(sandbox_, "/sync")));
  if (field_text(answer, "writeback") == "complete") return {};
  return fail("{}", join(notes_in(answer), "; "));
}

// A download that breaks off must not pass for a guest's broken stream, so it is whole before it is read.
Result<Fd> SentMounts::fetch(std::size_t disk) {
  const Spool& spool = fetched_.emplace_back(TRY(make_spool(home_)));
  std::uint64_t size = 0;
  const auto fetched =
      pool_.open("GET", fmt::format("/v1/changes/{}/{}", sandbox_, disk)).and_then([&](Exchange exchange) {
        return exchange.receive([&](std::string_view bytes) -> Result<> {
          size += bytes.size();
          if (size > max_change_stream(state_.max_bytes)) return fail("the changes do not end");
          return write_all(spool.file.get(), bytes);
        });
      });
  is_cut_off_ = is_cut_off_ || (!fetched && fetched.error().kind != ErrorKind::not_found);
  TRY(fetched);
  TRY(check(::lseek(spool.file.get(), 0, SEEK_SET), "cannot read from the state folder"));
  return duplicate(spool.file.get());
}

Result<Json> SentMounts::write_back(Json answer, bool has_ended) {
  const bool is_asked = !answer.contains("event") && field_text(answer, "state") != "paused";
  WritebackReport report;
  if (!state_.is_copy || is_asked)
    report = workspace_->write_back(std::bind_front(&SentMounts::fetch, this), stream_deadline(), *log_);
  TRY(store(sandbox_));
  if (is_cut_off_)
    report.notes.push_back(
        fmt::format("the changes wait on the server: `mayfly sync {}` fetches them", sandbox_));
  if (has_ended && !is_cut_off_) forget();
  if (report.outcome != Writeback::complete || !answer.contains("writeback"))
    answer["writeback"] = name_of(report.outcome);
  if (report.outcome != Writeback::complete && answer.contains("exit_code"))
    answer["exit_code"] = failure_status;
  for (const auto& note : report.notes) answer["notes"].push_back(note);
  return Result<Json>(tl::in_place, std::move(answer));
}

// The server's own records go behind those of the files. The folder stays while a copy may need it.
void SentMounts::forget() const {
  (void)pool_.call("DELETE", "/v1/changes/" + sandbox_);
  if (const auto log = open_file(state_.log, O_WRONLY | O_APPEND))
    (void)copy_log(pool_, sandbox_, log->get());
  ::unlink((folder_ + "/" + sandbox_).c_str());
  for (const char* kind : {"sandboxes", "checkpoints"}) {
    const auto all = pool_.call("GET", fmt::format("/v1/{}", kind));
    if (!all || all->contains("unreachable")) return;
    for (const Json* one : JsonObject(*all).array(kind)) {
      if (key_in(*one) == key_) return;
    }
  }
  const auto is_a_sandbox = [](const std::string& name) { return is_hex(name, 12); };
  if (std::ranges::none_of(list_directory(folder_).value_or(Words()), is_a_sandbox))
    (void)remove_tree(folder_);
}

Result<Spool> SentMounts::diff(const DiffRequest& request) {
  TRY(ask_guest());
  return workspace_->diff(request, std::bind_front(&SentMounts::fetch, this), stream_deadline(), *log_);
}

Result<RefreshReport> SentMounts::refresh(const RefreshRequest& request) {
  const auto open_stream = [this](std::size_t disk) {
    return ask_guest().and_then([&] { return fetch(disk); });
  };
  const auto send_update = [this](std::size_t disk, const Spool& update) -> Result<std::string> {
    const std::string target = sandbox_target(sandbox_, fmt::format("/disks/{}", disk));
    return field_text(TRY(pool_.upload(target, std::bind_front(&Spool::read, &update))), "in_the_way");
  };
  auto report = workspace_->refresh(request, open_stream, send_update, stream_deadline, *log_);
  // What waits on the server is from before the update, and would undo it.
  const auto asked = ask_guest();
  TRY(store(sandbox_));
  return report && !asked ? Failure(asked.error()) : std::move(report);
}

std::uint64_t SentMounts::trim(const Home& home, Duration max_age) {
  std::uint64_t freed = 0;
  for (const auto& key : all_keys(home)) {
    const std::string folder = fmt::format("{}/sent/{}", home.data, key);
    struct stat status {};
    if (::stat(folder.c_str(), &status) != 0 ||
        std::chrono::seconds(::time(nullptr) - status.st_mtime) < max_age)
      continue;
    const std::uint64_t size = space_used(folder);
    if (remove_if_unlocked(folder)) freed += size;
  }
  return freed;
}

}  // namespace mayfly::cli
