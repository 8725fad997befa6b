// The answer to a command: one object at its end, or lines of events as they happen.
#pragma once

#include <nlohmann/json.hpp>

#include "lib/api/answers.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"
#include "sandbox/session/cell_outputs.h"

namespace mayfly::pool {

inline Duration::rep time_left_ms(Deadline deadline) {
  return std::max<Duration::rep>(-since(deadline).count(), 0);
}

// Queues one line of a streamed answer, which it starts if need be.
void add_event(Connection& client, const Json& event);

api::Ending describe_outcome(const Result<Outcome>& outcome);

api::OutputEvent output_event(Stream stream, std::string_view bytes);

class Answer {
 public:
  Answer(const Call& call, const CommandRequest& request, Session& session)
      : call_(call), request_(request), session_(session) {}

  void start(const std::string& command_id, Deadline deadline);
  Result<> take(Stream stream, std::string_view bytes, const WaitLimit& limit);
  void note(const std::vector<std::string>& lines);

  void finish(api::Ending ending);

  std::string exec_record;  // for finish(), if the command ran

 private:
  Result<> take_cell_output(agent::CellOutput& output);
  bool may_buffer(std::size_t held, std::size_t more);
  void send_notes();

  const Call& call_;
  const CommandRequest& request_;
  Session& session_;
  Deadline deadline_{};
  std::array<std::string, 2> buffers_;
  std::array<bool, 2> truncated_{};
  std::vector<std::string> notes_;
  CellOutputReader cell_outputs_;
  api::CellResults cell_;
  std::size_t results_size_ = 0;
  bool is_short_of_memory_ = false;
};

}  // namespace mayfly::pool
