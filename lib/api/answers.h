// The pool's answers, and the events of those that stream. The pool writes these structs and clients read
// them, and a test compares them with pool/openapi.json, which says what each field means.
#pragma once

#include <map>

#include "lib/base/json_fields.h"

namespace mayfly::api {

using mayfly::from_json;
using mayfly::to_json;

using Lines = std::vector<std::string>;
using Texts = std::map<std::string, std::string>;

template <HasFields T>
Result<T> read(const Json& answer) {
  return read_fields<T>(answer, "the pool's answer");
}

template <HasFields T>
Result<T> read(const Result<Json>& answer) {
  if (!answer) return Failure(answer.error());
  return read<T>(*answer);
}

// The answer to a pause also has the fields of a Delivery.
struct SandboxInfo {
  std::string id;
  Nullable<std::string> name;
  Nullable<std::string> tenant;
  Texts labels;
  std::string state;
  std::string image;
  std::string started_from;
  Nullable<std::string> parent;
  std::int64_t state_age_ms = 0;
  Json limits;  // from the table of settings
  std::int64_t started_ms = 0;
  std::int64_t age_ms = 0;
  std::int64_t remaining_ms = 0;
  Nullable<std::int64_t> max_lifetime_ms;
  std::string log;
  std::optional<bool> live;  // only if it is
  std::optional<Lines> notes;
  std::optional<std::string> expires;  // this and the rest are for a paused sandbox
  std::optional<std::int64_t> expires_in_ms;
  std::optional<std::uint64_t> own_bytes;
  std::optional<Lines> secrets;
  std::optional<Lines> missing_secrets;
  std::optional<std::string> error;
};
MAYFLY_FIELDS(SandboxInfo, id, name, tenant, labels, state, image, started_from, parent, state_age_ms, limits,
              started_ms, age_ms, remaining_ms, max_lifetime_ms, log, live, notes, expires, expires_in_ms,
              own_bytes, secrets, missing_secrets, error)

// Each of `wanted` is KEY or KEY=VALUE.
bool has_labels(const SandboxInfo& sandbox, const Lines& wanted);

struct CheckpointInfo {
  std::string id;
  Nullable<std::string> name;
  std::string sandbox;
  Nullable<std::string> tenant;
  std::string image;
  Texts labels;
  Json limits;
  Lines secrets;
  std::string created;
  std::string expires;
  std::int64_t age_ms = 0;
  std::int64_t expires_in_ms = 0;
  std::int64_t state_age_ms = 0;
  std::uint64_t own_bytes = 0;
  std::optional<std::int64_t> stood_still_ms;
  std::optional<Lines> notes;
  std::optional<std::string> error;
};
MAYFLY_FIELDS(CheckpointInfo, id, name, sandbox, tenant, image, labels, limits, secrets, created, expires,
              age_ms, expires_in_ms, state_age_ms, own_bytes, stood_still_ms, notes, error)

// One that cannot be read has an `error`, and is written without the fields that are then unknown.
void to_json(Json& object, const SandboxInfo& sandbox);
void to_json(Json& object, const CheckpointInfo& checkpoint);

struct SandboxList {
  std::vector<SandboxInfo> sandboxes;
  std::optional<std::vector<unsigned>> unreachable;  // the replicas of a cluster that did not answer
};
MAYFLY_FIELDS(SandboxList, sandboxes, unreachable)

struct CheckpointList {
  std::vector<CheckpointInfo> checkpoints;
  std::optional<std::vector<unsigned>> unreachable;
};
MAYFLY_FIELDS(CheckpointList, checkpoints, unreachable)

struct Copies {
  std::vector<SandboxInfo> sandboxes;
  Lines notes;
};
MAYFLY_FIELDS(Copies, sandboxes, notes)

struct CommandInfo {
  std::string command_id;
  std::vector<std::string> command;
  std::string user;
  std::string workdir;
  bool terminal = false;
  bool detached = false;
  Nullable<int> pid;
  std::string state;
  std::int64_t age_ms = 0;
  std::int64_t duration_ms = 0;
  std::optional<std::string> context;
  std::optional<int> exit_code;
  std::optional<std::string> reason;
  std::optional<std::string> error;
  std::optional<std::string> hint;
  std::optional<Lines> notes;
};
MAYFLY_FIELDS(CommandInfo, command_id, command, user, workdir, terminal, detached, pid, state, age_ms,
              duration_ms, context, exit_code, reason, error, hint, notes)

struct CommandList {
  std::vector<CommandInfo> commands;
};
MAYFLY_FIELDS(CommandList, commands)

struct ContextList {
  Lines contexts;
};
MAYFLY_FIELDS(ContextList, contexts)

struct PortInfo {
  std::string address;
  std::uint16_t host_port = 0;
  std::uint16_t guest_port = 0;
  std::string at;
};
MAYFLY_FIELDS(PortInfo, address, host_port, guest_port, at)

struct PortList {
  std::vector<PortInfo> ports;
};
MAYFLY_FIELDS(PortList, ports)

struct FileInfo {
  std::string path;
  std::string type;
  std::string mode;  // in octal
  std::uint64_t size = 0;
  std::int64_t modified_ms = 0;
  std::string owner;
  std::string group;
  std::optional<std::string> target;
};
MAYFLY_FIELDS(FileInfo, path, type, mode, size, modified_ms, owner, group, target)

struct FileList {
  std::vector<FileInfo> entries;
  bool truncated = false;
};
MAYFLY_FIELDS(FileList, entries, truncated)

// Changes that wait on a server.
struct ChangesInfo {
  std::string sandbox;
  Nullable<std::string> name;
  Nullable<std::string> key;
  bool discards = false;
  bool taken = false;
  bool last = false;
  std::uint64_t serial = 0;
  std::int64_t age_ms = 0;
  Nullable<std::string> doubt;
  std::optional<std::string> history;
};
MAYFLY_FIELDS(ChangesInfo, sandbox, name, key, discards, taken, last, serial, age_ms, doubt, history)

struct ChangesList {
  std::vector<ChangesInfo> changes;
};
MAYFLY_FIELDS(ChangesList, changes)

struct MissingChunks {
  Lines missing;
};
MAYFLY_FIELDS(MissingChunks, missing)

struct CaughtUp {
  bool came_back = true;
  std::vector<std::string> notes;
  // For sent mounts: counters that grow when the guest changes a mount, and a git folder in one.
  std::optional<std::uint64_t> activity;
  std::optional<std::uint64_t> git_activity;
};
MAYFLY_FIELDS(CaughtUp, came_back, notes, activity, git_activity)

struct DiskUpdated {
  std::string in_the_way;
  std::string history;
};
MAYFLY_FIELDS(DiskUpdated, in_the_way, history)

struct Phase {
  std::string phase;
  double ms = 0;
};
MAYFLY_FIELDS(Phase, phase, ms)

// How a command ended. It is part of the `exit` event, and of an answer that does not stream.
struct Ending {
  std::optional<std::string> sandbox;  // a build has none
  int exit_code = -1;
  std::string reason;
  std::optional<std::string> error;
  std::optional<std::string> hint;
  Json end;  // the last record of the log, if the sandbox ended with the command
  std::optional<std::vector<Phase>> timings;
  Json exec;  // otherwise the command's record, with the sandbox's name and labels
};
MAYFLY_FIELDS(Ending, sandbox, exit_code, reason, error, hint, end, timings, exec)

// The rest of an answer that does not stream.
struct Output {
  std::string stdout;
  std::string stderr;
  std::optional<std::string> stdout_base64;
  std::optional<std::string> stderr_base64;
  bool stdout_truncated = false;
  bool stderr_truncated = false;
  Lines notes;
};
MAYFLY_FIELDS(Output, stdout, stderr, stdout_base64, stderr_base64, stdout_truncated, stderr_truncated, notes)

// What a cell of Python shows, and what it raises. As events, they also have an `event`.
struct CellResult {
  Texts data;  // by media type
  bool is_value = false;
};
MAYFLY_FIELDS(CellResult, data, is_value)

struct CellException {
  std::string name;
  std::string value;
  std::string traceback;
};
MAYFLY_FIELDS(CellException, name, value, traceback)

// Beside a cell's Output.
struct CellResults {
  std::vector<CellResult> results;
  bool results_truncated = false;
  Nullable<CellException> exception;
};
MAYFLY_FIELDS(CellResults, results, results_truncated, exception)

struct StartEvent {
  std::string event = "start";
  std::string sandbox;
  std::string command_id;
  std::int64_t timeout_ms = 0;
};
MAYFLY_FIELDS(StartEvent, event, sandbox, command_id, timeout_ms)

struct OutputEvent {
  std::string event;  // stdout or stderr
  std::optional<std::uint64_t> offset;
  std::optional<std::string> text;
  std::optional<std::string> base64;
};
MAYFLY_FIELDS(OutputEvent, event, offset, text, base64)

struct NoteEvent {
  std::string event = "note";
  std::string text;
};
MAYFLY_FIELDS(NoteEvent, event, text)

struct DroppedEvent {
  std::string event = "dropped";
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};
MAYFLY_FIELDS(DroppedEvent, event, offset, bytes)

// The last of a stream: `exit`, beside an Ending; or `running`, if the command goes on.
struct LastEvent {
  std::string event = "exit";
  std::optional<std::uint64_t> next;  // the offset to read on from
};
MAYFLY_FIELDS(LastEvent, event, next)

// Beside those two, at the end of a build.
struct BuiltImage {
  std::optional<std::string> image;
};
MAYFLY_FIELDS(BuiltImage, image)

struct WatchEvent {
  std::string event;
  std::optional<std::string> path;
};
MAYFLY_FIELDS(WatchEvent, event, path)

// The `event` of a line of a stream; empty if it has none.
std::string kind_of(const Json& event);

OutputEvent output_event(std::string stream, std::string_view bytes);
std::string bytes_in(OutputEvent event);

}  // namespace mayfly::api
