// The bodies and queries of requests, read and checked. Every fault is `invalid` and names its field.
#pragma once

#include "lib/api/requests.h"
#include "lib/base/json.h"
#include "lib/http/url.h"
#include "lib/log/selection.h"
#include "lib/policy/settings.h"
#include "sandbox/sandbox.h"

namespace mayfly::pool {

struct Tenant;

struct CommandRequest {
  ExecRequest exec;
  std::optional<std::string> input;  // all of it; otherwise exec.input means that it comes later
  bool stream = false;
  std::uint64_t max_buffer = 4 * MiB;  // of each of stdout and stderr
};

struct RunRequest {
  Spec spec;
  CommandRequest command;
};

// The settings that a request names, and its secrets' values.
struct GivenPolicy {
  std::vector<Assignment> settings;
  std::map<std::string, std::string> secret_values;
};

struct ForkRequest {
  // Several copies cannot share a name, so each has its number behind it, from 1 on.
  GivenPolicy policy_of_copy(std::size_t number) const;

  std::size_t count = 1;
  bool allows_plain_secrets = false;
  GivenPolicy given;
};

struct BuildRequest : api::Build {
  std::vector<Assignment> settings;  // for its steps, with the defaults
  Spec spec;                         // what those make
};

struct SyncBody {
  workspace::StreamRequest streams;
  bool stops_tasks = false;
  bool merges = false;
};

struct FileRequest {
  std::string path;
  std::uint32_t mode = 0644;
  std::string user;
};

struct ArchiveQuery {
  ArchiveRequest archive;
  std::uint32_t mode = 0755;
  bool has_notes = false;
};

// Who asks for a sandbox. Nothing comes from this process's environment.
struct Principal {
  std::vector<Assignment> defaults;  // go first; then the tenant's, a checkpoint's, and the request's own
  checkpoint::Store checkpoints;     // those that it may start from
  const Tenant* tenant = nullptr;
};

Result<Spec> parse_sandbox_request(std::string_view body, const Principal& principal);
Result<RunRequest> parse_run_request(std::string_view body, const Principal& principal);
Result<BuildRequest> parse_build_request(std::string_view body, const Principal& principal);
Result<CommandRequest> parse_exec_request(std::string_view body);
Result<CommandRequest> parse_last_request(std::string_view body);
Result<CommandRequest> parse_code_request(std::string_view body);
Result<PolicyChange> parse_update_request(std::string_view body);
Result<SyncBody> parse_sync_request(std::string_view body);
Result<PortSpec> parse_port_request(std::string_view body);

// A ttl of "longest" comes back as Duration::max().
Result<checkpoint::SaveRequest> parse_save_request(std::string_view body, checkpoint::Kind kind,
                                                   Duration default_ttl);
Result<ForkRequest> parse_fork_request(std::string_view body, const Tenant* tenant);
Result<GivenPolicy> parse_resume_request(std::string_view body, const Tenant* tenant);

// For a fork or a resume. A secret's value comes from `keys` unless one is given.
Result<Spec> make_copy_spec(std::vector<Assignment> defaults, const checkpoint::Record& record,
                            const checkpoint::Keys& keys, const GivenPolicy& given);

// Of an action that changes files, from its body; and of one that only reads, from its query.
Result<agent::FileRequest> parse_fs_request(agent::FileAction action, std::string_view body);
Result<agent::FileRequest> parse_fs_query(agent::FileAction action, std::string_view query);

Result<std::vector<std::string>> parse_chunks_request(std::string_view body);
Result<RefreshRequest> parse_refresh_request(std::string_view body);
Result<int> parse_signal_request(std::string_view body);
Result<agent::WindowSize> parse_resize_request(std::string_view body);

Result<FileRequest> parse_file_query(std::string_view query);
Result<DiffRequest> parse_diff_query(std::string_view query);
Result<ArchiveQuery> parse_archive_query(std::string_view query, bool is_upload);

// A query that is empty, or else NAME=true or NAME=false.
Result<bool> parse_switch_query(std::string_view query, const std::string& name);
Result<std::optional<std::uint64_t>> parse_serial_query(std::string_view query);
Result<std::string> parse_update_id_query(std::string_view query);

Result<agent::Attach> parse_attach_query(std::string_view query);
Result<std::uint16_t> parse_port_query(std::string_view query);

// Any number of label=KEY or label=KEY=VALUE.
Result<std::vector<std::string>> parse_label_query(std::string_view query);

struct LogsQuery {
  RunSelection selection;
  bool has_inputs = true;
};
Result<LogsQuery> parse_logs_query(std::string_view query);

Result<> check_guest_path(std::string_view field, const std::string& path);

}  // namespace mayfly::pool
