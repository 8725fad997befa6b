// What the host and the guest's agent say to each other over vsock.
//
// The host opens one connection for each request, and trusts nothing that it reads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "lib/base/wire.h"

namespace mayfly::agent {

using wire::decode;
using wire::encode;

// A template is keyed by its agent, but a checkpoint holds the agent of the build that saved it. So any
// change to a message needs a new version, and the host must go on speaking the versions that were released.
inline constexpr std::uint64_t protocol_version = 2;

inline constexpr std::uint32_t vsock_port = 1024;

// On the console, once the agent listens.
inline constexpr std::string_view ready_line = "mayfly-agent: ready";

// The drives, in the order of the guest's /dev/vd* names.
inline constexpr std::size_t image_drive = 0;
inline constexpr std::size_t scratch_drive = 1;
inline constexpr std::size_t first_mount_drive = 2;
inline constexpr std::size_t mount_slots = 8;

// A bundle of the image's certificate authorities and the sandbox's own.
inline constexpr const char* ca_bundle_path = "/etc/mayfly/ca-bundle.pem";
inline constexpr const char* java_store_path = "/etc/mayfly/ca-bundle.jks";

inline constexpr std::size_t max_request_size = std::size_t{4} << 20;
inline constexpr std::size_t max_chunk_size = std::size_t{60} << 10;  // of every other frame

// Input that the host may send ahead of `input_taken`. The agent can thus always read on, and a
// signal is never stuck behind input that the task ignores.
inline constexpr std::size_t input_window = std::size_t{256} << 10;

enum class Kind : std::uint32_t {
  // Requests, and what follows each.
  claim = 1,       // Claim; `done` or `failure`
  exec = 2,        // Exec; the frames below until `exit` or `failure`
  prewarm = 3,     // the same, before a claim, in a root that is thrown away
  stop_tasks = 4,  // empty; `done` once no process of any task is left
  changes = 5,     // ChangesRequest; a change stream, unframed. Only version 1 has it
  root = 6,        // empty; the changed root, unframed
  get_file = 7,    // a path; `output` until `done` or `failure`
  put_file = 8,    // PutFile, then `input` until `input_end`; `done` or `failure`

  // From the host.
  input = 9,
  input_end = 10,
  resize = 11,  // WindowSize
  signal = 12,  // its number, for the task's process group
  kill = 13,    // ends every process of this exec, as closing the connection does

  // From the guest.
  output = 14,
  errors = 15,
  input_taken = 16,  // a byte count
  limit = 17,        // Limit
  exit = 18,         // Exit
  done = 19,
  failure = 20,  // Fault

  // A request, like those in the first group.
  set_clock = 21,  // HostTime; `done` or `failure`

  // From the host, on the connection of the claim once that is done. It has no answer.
  set_deadline = 22,  // the milliseconds that are left

  // From the guest, in place of `exit`, if it killed the command at that deadline.
  out_of_time = 23,

  // From the guest.
  lookup = 24,  // Lookup, during an exec with no network
  need_roots =
      25,         // once in a claim, if the image has no root certificates; the host sends its own as `input`
  started = 26,   // the process's id, first of all, for a command of the table
  results = 27,   // a chunk of what a cell of Python shows; see agent/session_protocol.h
  position = 28,  // during an attach: the offset of the output that follows
  entry = 29,     // one item of a list

  // Requests of a kept sandbox. agent/session_protocol.h has their messages.
  attach = 30,         // Attach; `position`, `output` and `errors` until `done` or `failure`
  adopt = 31,          // the id of a detached command that has lost its connection; then as after `started`
  connect = 32,        // a TCP port; `done` and then that connection's bytes, or `failure`
  file_request = 33,   // FileRequest; an `entry` with a FileEntry for each file, until `done` or `failure`
  watch = 34,          // FileRequest; `done` or `failure`, and then an `entry` with each FileEvent
  list_contexts = 35,  // empty; an `entry` with each name, until `done`
  drop_context = 36,   // a name; `done` or `failure`
  set_network = 37,    // Network; as for `claim`
  update =
      38,  // UpdateTarget, then an update, unframed; `done`, `failure`, or an `entry` with a path in the way
  get_tree = 39,  // a path; `failure`, or `done` (with its name if it is no folder) and its change stream

  // Requests around a checkpoint.
  freeze = 40,  // empty; `done`. Every task stands still until `thaw` or `renew`
  thaw = 41,    // empty; `done`
  renew = 42,   // Claim, for a copy, whose user and mounts stay as they are; then as after `claim`

  // Requests before a claim, which then finds the scratch disk mounted.
  mount_scratch = 43,    // the disk's size; `done` or `failure`
  unmount_scratch = 44,  // empty; `done` or `failure`

  // Requests since version 2.
  some_changes = 45,    // SomeChangesRequest; a change stream, unframed
  count_activity = 46,  // empty; an `entry` with the Activity of agent/mounts/activity.h
};

struct Frame {
  Kind kind;
  std::string payload;
};

std::string make_frame(Kind kind, std::string_view payload = {});
Result<> send_frame(int socket, Kind kind, std::string_view payload = {}, Deadline deadline = no_deadline);

// Reads no byte past the frame, and keeps a partial one across a time-out.
class FrameReader {
 public:
  explicit FrameReader(std::size_t max_size = max_chunk_size) : max_size_(max_size) {}
  Result<Frame> read(int socket, Deadline deadline = no_deadline);

 private:
  Result<> fill(int socket, std::string& buffer, Deadline deadline);

  std::size_t max_size_;
  std::string header_ = std::string(8, '\0');
  std::string payload_;
  std::size_t filled_ = 0;
  bool in_payload_ = false;
};

struct Mount {
  std::string path;
  bool writable = false;
  bool single_file = false;
  bool takes_updates = false;
  void fields(auto& visit) { visit(path, writable, single_file, takes_updates); }
};

struct Network {
  std::string address;  // empty for no network
  int prefix = 0;
  std::string gateway;
  std::string nameserver;
  std::string ca_certificate;
  void fields(auto& visit) { visit(address, prefix, gateway, nameserver, ca_certificate); }
};

struct Claim {
  std::uint64_t version = protocol_version;
  std::int64_t clock_ns = 0;
  std::string seed;
  std::string host_name;
  std::string user;  // as `docker run -u` takes it
  std::uint64_t max_pids = 0;
  std::vector<Mount> mounts;
  Network network;
  void fields(auto& visit) { visit(version, clock_ns, seed, host_name, user, max_pids, mounts, network); }
};

struct ChangesRequest {
  std::size_t mount = 0;
  std::string known;  // see agent/mounts/known_files.h
  void fields(auto& visit) { visit(mount, known); }
};

struct SomeChangesRequest : ChangesRequest {
  static constexpr std::uint64_t first_version = 2;

  std::string left_out;     // see agent/mounts/left_out.h
  bool names_only = false;  // see agent/mounts/change_stream.h
  void fields(auto& visit) { visit(mount, known, left_out, names_only); }
};

struct HostTime {
  std::int64_t ns = 0;  // since 1970
  bool was_set_back = false;
  void fields(auto& visit) { visit(ns, was_set_back); }
};

struct WindowSize {
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
  void fields(auto& visit) { visit(rows, columns); }
};

// Makes a command a cell of Python, whose code is its input.
struct Cell {
  std::string context;           // the interpreter that runs it, which the command starts if there is none
  std::vector<std::string> env;  // for this cell alone

  void fields(auto& visit) { visit(context, env); }
};

struct Exec {
  std::vector<std::string> argv;
  std::vector<std::string> env;
  std::string directory;
  bool input = false;
  bool terminal = false;
  WindowSize window;
  bool keep_children = false;  // whether background processes outlive the command
  std::string id;              // its name in the agent's table; empty to stay out of the table
  std::string user;            // empty for the sandbox's
  bool detached = false;       // it outlives its connection, which carries none of its output
  bool awaits_reader = false;  // detached, but none of its output is dropped until a reader has left
  std::optional<Cell> cell;
  void fields(auto& visit) {
    visit(argv, env, directory, input, terminal, window, keep_children, id, user, detached, awaits_reader,
          cell);
  }
};

struct PutFile {
  std::string path;
  std::uint32_t mode = 0644;
  std::string user;  // its owner; empty for the sandbox's user
  void fields(auto& visit) { visit(path, mode, user); }
};

enum class Limit : std::uint32_t { memory = 0, disk = 1, inodes = 2, pids = 3 };

struct Lookup {
  std::string name;
  std::uint16_t type = 0;
  void fields(auto& visit) { visit(name, type); }
};

struct Exit {
  static constexpr std::uint8_t cannot_run = 126;

  std::uint8_t status = 0;  // as a shell gives it
  bool signalled = false;
  std::string complaint;  // why the command could not be run, with status 126 or 127
  void fields(auto& visit) { visit(status, signalled, complaint); }
};

struct Fault {
  std::string message;
  int errnum = 0;
  ErrorKind kind{};
  void fields(auto& visit) { visit(message, errnum, kind); }
};

// The error in a `failure` frame; for any other, that it came out of turn.
Failure unexpected(const Frame& frame);

// Whether an errno blames a path, or what is at it.
bool is_about_a_file(int errnum);

// Sends a request and waits for `done`.
Result<> ask(int socket, Kind kind, std::string_view payload, Deadline deadline);

}  // namespace mayfly::agent
