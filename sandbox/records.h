// The fields of the boundary log's `start`, `exec_start`, `exec`, `limit` and `end` records.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "lib/log/boundary_log.h"
#include "lib/log/stored_logs.h"
#include "lib/policy/spec.h"
#include "rootfs/image.h"
#include "sandbox/checkpoint/request.h"
#include "sandbox/egress/egress.h"
#include "sandbox/execution.h"
#include "sandbox/machine/machine.h"
#include "workspace/outcome.h"

namespace mayfly {

struct StartFacts {
  const Spec& spec;
  const Host& host;
  const rootfs::Image& image;
  const std::vector<std::string>& command;
  const std::string& started_from;
  const Egress* egress = nullptr;
  std::vector<std::string> writeback_layers;
  const checkpoint::CopyOrigin& copy_origin;
};

struct ExecStartFacts {
  const std::string& id;
  const std::vector<std::string>& command;
  const std::string& user;
  const std::string& workdir;
  const std::vector<std::string>& env;  // the command's own
  bool detached = false;
  std::string context;  // of a cell of Python
};

struct ExecFacts {
  const std::string& id;
  const std::vector<std::string>& command;
  int exit_code = failure_status;
  Duration duration{};
  ByteTally input;
  ByteTally output;
  ByteTally errors;
  ByteTally results;
};

struct EndFacts {
  Outcome outcome;
  std::string error;
  Duration lifetime;
  HostUsage host;
  std::uint64_t disk_bytes = 0;
  std::uint64_t output_bytes = 0;
  Delivery delivery;
  std::string name;
  std::map<std::string, std::string> labels;
};

void record_start(BoundaryLog& log, const StartFacts& facts);

// Fails if the record cannot be written now. The command must then not run.
Result<> record_exec_start(BoundaryLog& log, const ExecStartFacts& facts);

// Returns the line.
std::string record_exec(BoundaryLog& log, const ExecFacts& facts);
Json describe_bytes(const ByteTally& tally);
void record_limit(BoundaryLog& log, std::string_view limit, std::string_view reported_by);

// Returns the line.
std::string record_end(BoundaryLog& log, const EndFacts& facts);

// A command may be 4 MiB long. Its exec_start record has all of it, and other records have only this
// much.
std::vector<std::string> shorten_command(std::vector<std::string> words);

// The event of the sandbox's last record in this log, or nothing if there is none near its end.
std::string last_event(const std::string& log, const std::string& sandbox);

}  // namespace mayfly
