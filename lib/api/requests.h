// The bodies of requests. Clients write these structs and the pool reads them, and a test compares them with
// pool/openapi.json. A sandbox's policy has no struct here, because the table of settings describes it. One
// body may have the fields of several structs, which are then said to be beside each other.
#pragma once

#include <csignal>
#include <map>

#include "lib/base/json_fields.h"

namespace mayfly::api {

using mayfly::to_json;

// A size or a duration, such as "4M" or "30s". JSON may also have it as a number, of bytes or of seconds.
struct Amount {
  std::string text;
};
inline void to_json(Json& json, const Amount& amount) { json = amount.text; }

inline Amount amount_of(Duration duration) { return {fmt::format("{}ms", duration.count())}; }

// A string that may hold NUL, which no other in a request may.
struct Bytes {
  std::string bytes;
};
inline void to_json(Json& json, const Bytes& bytes) { json = bytes.bytes; }

// The pool refuses a number outside these bounds.
template <std::uint64_t least, std::uint64_t most>
struct Within {
  std::uint64_t value = least;
};
template <std::uint64_t least, std::uint64_t most>
void to_json(Json& json, Within<least, most> number) {
  json = number.value;
}

struct Window {
  Within<1, UINT16_MAX> rows{24};
  Within<1, UINT16_MAX> columns{80};
};
MAYFLY_FIELDS(Window, rows, columns)

// To run once, beside a policy; or in a kept sandbox, beside ExecSettings and Detach.
struct Command {
  std::vector<std::string> command;
  std::optional<Bytes> stdin;
  std::optional<std::string> stdin_base64;
  bool stream = false;
  bool stdin_open = false;
  std::optional<Window> terminal;
  std::optional<Amount> max_buffer;
};
MAYFLY_FIELDS(Command, command, stdin, stdin_base64, stream, stdin_open, terminal, max_buffer)

// These are settings, so the pool reads them by the table of settings.
struct ExecSettings {
  std::vector<std::string> env;  // NAME=VALUE
  std::optional<std::string> workdir;
  std::optional<std::string> user;
  std::optional<Amount> timeout;
};
MAYFLY_FIELDS(ExecSettings, env, workdir, user, timeout)

struct Detach {
  bool detach = false;
  bool await_reader = false;
};
MAYFLY_FIELDS(Detach, detach, await_reader)

inline constexpr std::size_t max_code_size = std::size_t{8} << 20;

// Beside ExecSettings.
struct Cell {
  std::string code;
  std::string context = "default";
  bool stream = false;
  std::optional<Amount> max_buffer;
};
MAYFLY_FIELDS(Cell, code, context, stream, max_buffer)

// These are settings too.
struct Update {
  std::optional<Amount> timeout;
  std::vector<std::string> allow_hosts;
  std::vector<std::string> allow_urls;
  std::vector<std::string> deny_hosts;
  std::optional<std::map<std::string, std::string>> secret_values;
};
MAYFLY_FIELDS(Update, timeout, allow_hosts, allow_urls, deny_hosts, secret_values)

struct Signal {
  Within<1, 64> signal{SIGTERM};
};
MAYFLY_FIELDS(Signal, signal)

struct Publish {
  Within<1, UINT16_MAX> guest_port;
  Within<0, UINT16_MAX> host_port;
  std::string address;
};
MAYFLY_FIELDS(Publish, guest_port, host_port, address)

struct MakeFolder {
  std::string path;
  std::string user;
};
MAYFLY_FIELDS(MakeFolder, path, user)

struct MovePath {
  std::string path;
  std::string target;
  std::string user;
};
MAYFLY_FIELDS(MovePath, path, target, user)

struct RemovePath {
  std::string path;
  bool recursive = false;
};
MAYFLY_FIELDS(RemovePath, path, recursive)

struct Refresh {
  bool reset_git = false;
};
MAYFLY_FIELDS(Refresh, reset_git)

// Only a client that has sent the mounts gives all but the last, and it does its own merging.
struct Sync {
  std::vector<std::string> known;  // for each mount, in base64
  Within<0, UINT64_MAX> settled;
  bool read_only = true;
  bool stop = false;
  std::vector<std::string> left_out;  // for each mount, in base64
  bool names_only = false;
  std::optional<bool> merge;
};
MAYFLY_FIELDS(Sync, known, settled, read_only, stop, left_out, names_only, merge)

// For a pause; and for a checkpoint, beside its name.
struct Save {
  std::optional<Amount> ttl;  // or "longest"
  bool allow_plain_secrets = false;
};
MAYFLY_FIELDS(Save, ttl, allow_plain_secrets)

struct CheckpointName {
  std::optional<std::string> name;
};
MAYFLY_FIELDS(CheckpointName, name)

// Beside a policy.
struct Fork {
  Within<1, 4096> count;
  bool allow_plain_secrets = false;
};
MAYFLY_FIELDS(Fork, count, allow_plain_secrets)

// One of a policy's `disks`.
struct SentDisk {
  std::string guest;
  bool writable = false;
  bool single_file = false;
  std::vector<std::string> pieces;
  std::string left_out;  // in base64
};
MAYFLY_FIELDS(SentDisk, guest, writable, single_file, pieces, left_out)

// The API calls the chunks of a sent disk "pieces".
struct Chunks {
  std::vector<std::string> pieces;
};
MAYFLY_FIELDS(Chunks, pieces)

// Beside the settings that a build takes.
struct Build {
  std::string name;
  std::string dockerfile;
  std::map<std::string, std::string> images;    // by the Dockerfile's names for them
  std::map<std::string, std::string> contexts;  // likewise
  bool no_cache = false;
};
MAYFLY_FIELDS(Build, name, dockerfile, images, contexts, no_cache)

}  // namespace mayfly::api
