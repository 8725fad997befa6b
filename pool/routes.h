// The API's routes; openapi.json describes them. Each answers its call, or returns the error to answer with.
#pragma once

#include "pool/connection.h"
#include "pool/pool.h"

namespace mayfly::pool {

struct RunningCommand {
  std::string id;
  std::shared_ptr<Execution> execution;
  Deadline deadline;
  std::atomic<bool> takes_input = false;
};

// The streamed commands under way, which other requests feed and steer.
class Commands {
 public:
  // It can be found for as long as the returned pointer lives.
  std::shared_ptr<const RunningCommand> add(std::shared_ptr<Execution> execution, Deadline deadline,
                                            bool takes_input);
  Result<std::shared_ptr<RunningCommand>> find(const std::string& id) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<RunningCommand>> running_;
};

struct Call {
  Pool& pool;
  Commands& commands;
  Connection& client;
  std::string id;  // from the path
};

// Reads one request and answers it.
void serve_request(Pool& pool, Commands& commands, Connection& client);

// In sandbox_routes.cpp.
Result<> create_sandbox(const Call& call);
Result<> list_sandboxes(const Call& call);
Result<> inspect_sandbox(const Call& call);
Result<> destroy_sandbox(const Call& call);
Result<> hold_sandbox(const Call& call);
Result<> sync_sandbox(const Call& call);

// Answers a claim that failed after the sandbox's log had begun, with that log's end.
void answer_failed_claim(const Call& call, const Session::Started& started);

// In command_routes.cpp.
Result<> run_once(const Call& call);
Result<> exec_command(const Call& call);
Result<> feed_command(const Call& call);
Result<> cancel_command(const Call& call);
Result<> resize_command(const Call& call);

// In file_routes.cpp.
Result<> get_file(const Call& call);
Result<> put_file(const Call& call);
Result<> get_log(const Call& call);

}  // namespace mayfly::pool
