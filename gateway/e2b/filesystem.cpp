// E2B's service filesystem.Filesystem.

#include <array>

#include "gateway/e2b/connect.h"
#include "gateway/e2b/watchers.h"
#include "lib/base/files.h"

namespace mayfly::gateway::e2b {
namespace {

Json describe(const api::FileInfo& entry) {
  const std::string &type = entry.type, &path = entry.path;
  const auto mode = std::strtoul(entry.mode.c_str(), nullptr, 8) & 0777;
  std::string permissions = type == "folder" ? "drwxrwxrwx" : type == "symlink" ? "Lrwxrwxrwx" : "-rwxrwxrwx";
  for (std::size_t bit = 0; bit < 9; ++bit) {
    if ((mode >> bit & 1) == 0) permissions[9 - bit] = '-';
  }
  // A time that Protobuf cannot hold would make the SDK refuse the whole list.
  constexpr std::int64_t last_ms = 253'402'300'799'000;
  Json described{{"name", file_name(path)},
                 {"path", path},
                 {"type", type == "folder"    ? "FILE_TYPE_DIRECTORY"
                          : type == "symlink" ? "FILE_TYPE_SYMLINK"
                                              : "FILE_TYPE_FILE"},
                 {"size", std::to_string(static_cast<std::int64_t>(entry.size))},
                 {"mode", mode},
                 {"permissions", permissions},
                 {"owner", entry.owner},
                 {"group", entry.group},
                 {"modifiedTime", format_time(std::clamp<std::int64_t>(entry.modified_ms, 0, last_ms))}};
  if (entry.target) described.update({{"symlinkTarget", *entry.target}, {"isSymlink", true}});
  return described;
}

// Call it after reading any other fields.
Result<std::string> read_path(const Rpc& rpc, JsonObject& request, const char* key = "path") {
  const std::string path = request.text(key).value_or("");
  TRY(finish(request));
  return rpc.guest.resolve(path);
}

Result<Json> answer_entry(const Json& entry) {
  const auto info = TRY(api::read<api::FileInfo>(entry));
  return as_result({{"entry", describe(info)}});
}

Result<Json> stat_path(Rpc& rpc, JsonObject& request) {
  return answer_entry(
      TRY(rpc.guest.ask(api::stat_path(rpc.guest.id).with("path", TRY(read_path(rpc, request))))));
}

Result<Json> make_dir(Rpc& rpc, JsonObject& request) {
  const std::string path = TRY(read_path(rpc, request));
  const auto made = rpc.guest.ask(api::make_folder(rpc.guest.id), api::MakeFolder{path, rpc.guest.user});
  if (made) return answer_entry(*made);
  // The SDKs take a conflict to mean that the folder is there.
  if (made.error().kind == ErrorKind::conflict &&
      TRY(rpc.guest.ask_for<api::FileInfo>(
              api::stat_path(rpc.guest.id).with("follow", true).with("path", path)))
              .type != "folder")
    return fail(ErrorKind::invalid, "{} exists, and is no folder", path);
  return Failure(made.error());
}

Result<Json> move_path(Rpc& rpc, JsonObject& request) {
  const std::string target = rpc.guest.resolve(request.text("destination").value_or(""));
  const std::string path = TRY(read_path(rpc, request, "source"));
  return answer_entry(
      TRY(rpc.guest.ask(api::move_path(rpc.guest.id), api::MovePath{path, target, rpc.guest.user})));
}

Result<Json> list_dir(Rpc& rpc, JsonObject& request) {
  const std::uint64_t depth = std::clamp<std::uint64_t>(request.integer("depth").value_or(1), 1, 128);
  const std::string path = TRY(read_path(rpc, request));
  const auto listing = TRY(rpc.guest.ask_for<api::FileList>(
      api::list_folder(rpc.guest.id).with("depth", depth).with("path", path)));
  if (listing.truncated) return fail(ErrorKind::invalid, "{} has more entries than one list holds", path);
  Json entries = Json::array();
  for (const auto& entry : listing.entries) entries.push_back(describe(entry));
  return as_result({{"entries", entries}});
}

Result<Json> remove_path(Rpc& rpc, JsonObject& request) {
  auto removed = rpc.guest.ask(api::remove_path(rpc.guest.id),
                               api::RemovePath{.path = TRY(read_path(rpc, request)), .recursive = true});
  const bool was_absent =
      !removed && removed.error().kind == ErrorKind::not_found && removed.error().field == "path";
  return removed || was_absent ? as_result(Json::object()) : std::move(removed);
}

// Returns once the folder is watched.
Result<api::Request> open_watch(const Rpc& rpc, JsonObject& request) {
  const bool recursive = request.boolean("recursive").value_or(false);
  for (const char* key : {"includeEntry", "allowNetworkMounts"}) {
    if (request.boolean(key) == true) request.refuse(key, "this is not served");
  }
  const std::string path = TRY(read_path(rpc, request));
  api::Request events =
      TRY(rpc.guest.open(api::watch_folder(rpc.guest.id).with("recursive", recursive).with("path", path)));
  TRY(events.read_line());
  return events;
}

Result<Json> watch_dir(Rpc& rpc, JsonObject& request) {
  api::Request events = TRY(open_watch(rpc, request));
  TRY(rpc.send({{"start", Json::object()}}));
  for (Json event; !(event = TRY(rpc.await_event(events, {{"keepalive", Json::object()}}))).is_null();) {
    if (const Json change = TRY(describe_change(event)); !change.is_null())
      TRY(rpc.send({{"filesystem", change}}));
  }
  const Failure ended = fail(ErrorKind::unavailable, "the sandbox has ended");
  return rpc.guest.is_gone(ended.value()) ? ended : as_result({});
}

Result<Json> create_watcher(Rpc& rpc, JsonObject& request) {
  auto watch = TRY(open_watch(rpc, request));
  return as_result(
      {{"watcherId", rpc.watchers.add(rpc.guest.pool.tenant(), rpc.guest.id, std::move(watch))}});
}

Result<std::string> read_watcher(JsonObject& request) {
  std::string id = request.text("watcherId").value_or("");
  TRY(finish(request));
  return id;
}

Result<Json> get_watcher_events(Rpc& rpc, JsonObject& request) {
  const auto changes = TRY(rpc.watchers.take_changes(rpc.guest.id, TRY(read_watcher(request))));
  return as_result({{"events", changes}});
}

Result<Json> remove_watcher(Rpc& rpc, JsonObject& request) {
  TRY(rpc.watchers.remove(rpc.guest.id, TRY(read_watcher(request))));
  return as_result(Json::object());
}

constexpr auto methods = std::to_array<NamedMethod>({{"Stat", stat_path},
                                                     {"MakeDir", make_dir},
                                                     {"Move", move_path},
                                                     {"ListDir", list_dir},
                                                     {"Remove", remove_path},
                                                     {"WatchDir", watch_dir, true},
                                                     {"CreateWatcher", create_watcher},
                                                     {"GetWatcherEvents", get_watcher_events},
                                                     {"RemoveWatcher", remove_watcher}});

}  // namespace

std::span<const NamedMethod> filesystem_methods() { return methods; }

}  // namespace mayfly::gateway::e2b
