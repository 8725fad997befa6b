// What a checkpoint says about itself, beside the guest's bytes. These are stored records: see
// lib/store/formats.h.
#pragma once

#include <map>
#include <optional>

#include "rootfs/disk.h"
#include "sandbox/checkpoint/layers.h"
#include "workspace/outcome.h"

namespace mayfly::checkpoint {

enum class Kind : std::uint8_t {
  checkpoint,
  paused,  // stands for a sandbox, which can be resumed once
  fork,    // is not listed, and lasts while a copy uses it
};

// Settings by their keys in a policy file, in the order in which to apply them.
using Policy = std::vector<std::pair<std::string, std::string>>;

// All that a listing needs.
struct Record {
  Kind kind = Kind::checkpoint;
  std::string id;
  std::string name;             // the checkpoint's own, or the paused sandbox's
  std::string sandbox;          // the id of the one that was saved
  std::string tenant;           // whose it was; empty for the host's own user
  std::int64_t created_ns = 0;  // since 1970
  std::int64_t expires_ns = 0;
  std::int64_t state_since_ns = 0;  // when its first ancestor started
  Policy policy;
  std::vector<StoredFile> files;
  std::uint64_t own_bytes = 0;  // of the layers that were written for it

  // For a paused sandbox.
  std::int64_t started_ns = 0;
  std::string log;
  std::string parent;                // if the sandbox is itself a copy
  std::string resumed_by;            // the socket of the pool that takes it up at its next start, if one does
  std::optional<Delivery> delivery;  // of its changes at the pause

  MAYFLY_STORED("checkpoint", kind, id, name, sandbox, tenant, created_ns, expires_ns, state_since_ns, policy,
                files, own_bytes, started_ns, log, parent, resumed_by, delivery)
};

struct SavedImage {
  rootfs::DiskMap disk;  // its layer files are among the checkpoint's files
  std::string name;
  std::string id;
  std::vector<std::string> env, entrypoint, cmd;
  std::string working_dir, user;
  MAYFLY_STORED("image", disk, name, id, env, entrypoint, cmd, working_dir, user)
};

// An entry of the session's table of commands.
struct SavedCommand {
  std::string id;  // the agent's
  std::vector<std::string> command;
  std::string user, workdir, context;
  bool terminal = false;
  bool detached = false;
  bool takes_input = false;
  int pid = 0;
  std::int64_t age_ms = 0;
  std::int64_t duration_ms = 0;
  std::optional<std::int64_t> time_left_ms;  // of its own timeout
  std::string reason;                        // how it ended; empty if it goes on in a copy
  int exit_code = 0;
  MAYFLY_STORED("command", id, command, user, workdir, context, terminal, detached, takes_input, pid, age_ms,
                duration_ms, time_left_ms, reason, exit_code)
};

// The rest of what a copy needs.
struct Contents {
  std::uint64_t agent_protocol = 0;
  Layers memory;
  Layers disk;
  std::string prefetch;
  SavedImage image;
  std::vector<std::string> mount_files;
  std::string workspace;  // an encoded SavedWorkspace
  std::vector<SavedCommand> commands;

  // What the guest remembers of its proxy.
  bool has_network = false;
  std::string trusted_roots;
  std::map<std::string, std::string> placeholders;  // by the secret's name
  std::map<std::string, std::string> addresses;     // by the host's name

  MAYFLY_STORED("contents", agent_protocol, memory, disk, prefetch, image, mount_files, workspace, commands,
                has_network, trusted_roots, placeholders, addresses)
};

inline constexpr const char* record_file = "record";
inline constexpr const char* contents_file = "contents";
inline constexpr const char* state_file = "state";  // the VMM's

// The record has the version and a checksum of its own, and lists the checksums of the other files.
std::string encode_record(const Record& record);
Result<Record> decode_record(std::string_view bytes);
Result<Contents> decode_contents(std::string_view bytes);

// The values of one setting.
std::vector<std::string> values_in(const Policy& policy, std::string_view key);

}  // namespace mayfly::checkpoint
