#include "sandbox/mounts/waiting_changes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/mounts/change_stream.h"
#include "lib/api/answers.h"
#include "lib/base/base64.h"
#include "lib/base/bytes.h"
#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/store/formats.h"
#include "lib/store/lease.h"
#include "lib/store/store.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly {
namespace {

constexpr std::string_view draft_prefix = ".draft-";

std::string header_path(const std::string& entry, bool is_last) {
  return entry + (is_last ? "/last" : "/header");
}

Result<ChangesHeader> read_header(const std::string& entry) {
  // It may be renamed between one attempt and the next.
  for (const bool is_last : {true, false, true}) {
    auto header = stored::read<ChangesHeader>(stored::waiting_changes, header_path(entry, is_last));
    if (header) header->is_last = is_last;
    if (header || header.error().errnum != ENOENT) return header;
  }
  return fail("{} is damaged", entry);
}

Failure none_for(const std::string& sandbox) {
  return fail(ErrorKind::not_found, "no changes of the sandbox '{}' wait on the server", sandbox);
}

}  // namespace

std::string encode_history(const workspace::GuestHistory& history) {
  return to_base64(wire::encode(history));
}

Result<workspace::GuestHistory> decode_history(const std::string& encoded, const std::string& sandbox) {
  auto history = wire::decode<workspace::GuestHistory>(from_base64(encoded).value_or(""));
  // A server's words become parts of paths on its client.
  if (history && !history->lineage.empty() && history->lineage.back().sandbox == sandbox &&
      std::ranges::all_of(history->lineage, is_sandbox_id, &workspace::Generation::sandbox))
    return history;
  return fail("the server's account of the changes is malformed");
}

api::ChangesInfo ChangesHeader::describe() const {
  return {.sandbox = sandbox,
          .name = or_null(name),
          .key = or_null(client_key),
          .discards = discards,
          .taken = has_streams,
          .last = is_last,
          .serial = history.serial,
          .age_ms = age_of(taken_ns).count(),
          .doubt = or_null(doubt),
          .history = encode_history(history)};
}

Result<ChangesHeader> ChangesHeader::parse(const Json& described) {
  const auto info = TRY(api::read<api::ChangesInfo>(described));
  const auto age_ms = std::clamp<std::int64_t>(info.age_ms, 0, INT64_MAX / 2'000'000);
  auto history = TRY(decode_history(info.history.value_or(""), info.sandbox));
  return ChangesHeader{.sandbox = info.sandbox,
                       .name = info.name.value_or(""),
                       .client_key = info.key.value_or(""),
                       .discards = info.discards,
                       .has_streams = info.taken,
                       .taken_ns = unix_time_ns() - age_ms * 1'000'000,
                       .doubt = info.doubt.value_or(""),
                       .history = std::move(history),
                       .is_last = info.last};
}

Result<WaitingChanges::Draft::Stream> WaitingChanges::Draft::add(std::size_t mount, int stream,
                                                                 std::uint64_t most,
                                                                 Deadline deadline) const {
  TRY(failpoint(owner_step));
  const Fd file = TRY(open_file(fmt::format("{}/{}", path_, mount), O_RDWR | O_CREAT | O_EXCL));
  Stream taken;
  std::string chunk(256 * KiB, '\0');
  while (const std::size_t count = TRY(read_some(stream, chunk, deadline))) {
    if (taken.tally.size + count > most || Clock::now() > deadline)
      return fail("the guest's changes do not end");
    taken.tally.add({chunk.data(), count});
    TRY(write_all(file.get(), {chunk.data(), count}));
  }
  // The client checks the stream. All that the server looks at is whether it stops with an `end`.
  const agent::ChangeHeader end{agent::ChangeKind::end};
  chunk.resize(sizeof end);
  taken.is_whole =
      taken.tally.size >= sizeof end &&
      ::pread(file.get(), chunk.data(), sizeof end, static_cast<off_t>(taken.tally.size - sizeof end)) > 0 &&
      chunk == bytes_of(end);
  return taken;
}

Result<WaitingChanges::Draft> WaitingChanges::make_draft() const {
  Draft draft;
  draft.path_ = fmt::format("{}/{}{}", folder_, draft_prefix, new_held_name());
  Fd folder = TRY(make_locked_directory(draft.path_));
  draft.lock_ = std::shared_ptr<void>(new Fd(std::move(folder)), [path = draft.path_](Fd* lock) {
    (void)remove_tree(path);
    delete lock;
  });
  return draft;
}

Result<> WaitingChanges::publish(const Draft& draft, const ChangesHeader& header) const {
  TRY(failpoint(owner_step));
  TRY(write_file(header_path(draft.path_, header.is_last), stored::encode(stored::waiting_changes, header)));
  if (header.has_streams) {
    for (const auto& name : names_in(draft.path_)) TRY(flush_path(draft.path_ + "/" + name));
    TRY(flush_path(draft.path_));
  }
  const auto earlier = entries(header.sandbox);
  const std::string path = fmt::format("{}/{}.{}", folder_, header.sandbox, header.history.serial);
  TRY(check(::rename(draft.path_.c_str(), path.c_str()), "cannot create {}", path));
  if (header.has_streams) TRY(flush_path(folder_));
  (void)failpoint(owner_step);
  for (const auto& [key, entry] : earlier) (void)remove_tree(entry);
  return {};
}

Result<> WaitingChanges::set_last(const std::string& sandbox, bool is_last) const {
  const std::string entry = TRY(latest(sandbox));
  if (exists(header_path(entry, is_last))) return {};
  TRY(check(::rename(header_path(entry, !is_last).c_str(), header_path(entry, is_last).c_str()),
            "cannot update {}", entry));
  return flush_path(entry);
}

std::map<std::pair<std::string, std::uint64_t>, std::string> WaitingChanges::entries(
    const std::string& sandbox) const {
  std::map<std::pair<std::string, std::uint64_t>, std::string> found;
  for (const auto& name : names_in(folder_)) {
    const auto parts = split(name, '.');
    const auto serial = parts.size() == 2 ? parse_number<std::uint64_t>(parts[1]) : std::nullopt;
    if (serial && (sandbox.empty() || parts[0] == sandbox))
      found[{std::string(parts[0]), *serial}] = folder_ + "/" + name;
  }
  return found;
}

Result<std::string> WaitingChanges::latest(const std::string& sandbox) const {
  const auto found = entries(sandbox);
  if (found.empty() || sandbox.empty()) return none_for(sandbox);
  return found.rbegin()->second;
}

Result<ChangesHeader> WaitingChanges::find(const std::string& sandbox) const {
  for (auto entry = latest(sandbox); entry;) {
    auto header = read_header(*entry);
    // A later entry may have just taken its place.
    const std::string tried = *std::exchange(entry, latest(sandbox));
    if (header || entry == tried) return header;
  }
  std::vector<ChangesHeader> named = list();
  std::erase_if(named,
                [&](const ChangesHeader& header) { return sandbox.empty() || header.name != sandbox; });
  if (named.empty()) return none_for(sandbox);
  if (named.size() == 1) return named.front();
  std::vector<std::string> ids(named.size());
  std::ranges::transform(named, ids.begin(), &ChangesHeader::sandbox);
  return with_hint(fail(ErrorKind::conflict, "several sandboxes named '{}' have changes that wait: {}",
                        sandbox, join(ids, ", ")),
                   "give one of those ids");
}

std::vector<ChangesHeader> WaitingChanges::list() const {
  std::vector<ChangesHeader> headers;
  for (const auto& [key, entry] : entries()) {
    auto header = read_header(entry);
    if (!header) continue;
    if (!headers.empty() && headers.back().sandbox == header->sandbox) headers.pop_back();
    headers.push_back(std::move(*header));
  }
  return headers;
}

Result<Fd> WaitingChanges::open(const std::string& sandbox, std::size_t mount,
                                std::optional<std::uint64_t> serial) const {
  const std::string entry = TRY(latest(sandbox));
  auto file = open_file(fmt::format("{}/{}", entry, mount), O_RDONLY);
  if (!file && is_shortage(file.error())) return file;
  if (file && (!serial || entry.ends_with(fmt::format(".{}", *serial)))) return file;
  return fail(ErrorKind::not_found, "the server has no such changes to mount {} of the sandbox {}", mount,
              sandbox);
}

void WaitingChanges::drop(const std::string& sandbox) const {
  for (const auto& [key, entry] : entries()) {
    // It goes in one step, so that a crash leaves no part of it that could pass for the whole.
    const std::string hidden = fmt::format("{}/{}{}", folder_, draft_prefix, new_held_name());
    if (key.first == sandbox)
      (void)remove_tree(::rename(entry.c_str(), hidden.c_str()) == 0 ? hidden : entry);
  }
}

Result<> WaitingChanges::check_room() const {
  if (space_used(folder_) < quota_) return {};
  return with_hint(
      fail(ErrorKind::full, "the changes that wait on the server come to over {} (max_sent)",
           format_size(quota_)),
      "fetch them with `mayfly sync ID` where the mounts were sent from; GET /v1/changes lists them");
}

void WaitingChanges::sweep_drafts() const {
  for (const auto& name : names_in(folder_)) {
    if (name.starts_with(draft_prefix)) remove_if_abandoned(folder_ + "/" + name);
  }
}

}  // namespace mayfly
