#include "pool/server/answer.h"

#include "lib/base/base64.h"
#include "lib/base/text.h"

namespace mayfly::pool {
namespace {

// Drops a UTF-8 character that truncation cut in two, which would make the whole output count as binary.
void drop_cut_character(std::string& bytes) {
  for (std::size_t cut = 0; cut <= std::min<std::size_t>(3, bytes.size()); ++cut) {
    if (is_utf8(std::string_view(bytes).substr(0, bytes.size() - cut)))
      return bytes.resize(bytes.size() - cut);
  }
}

}  // namespace

void add_event(Connection& client, const Json& event) {
  if (!client.is_streaming()) client.start_stream("application/x-ndjson");
  client.add(dump_json(event) + "\n");
}

api::OutputEvent output_event(Stream stream, std::string_view bytes) {
  return api::output_event(stream == Stream::output ? "stdout" : "stderr", bytes);
}

api::Ending describe_outcome(const Result<Outcome>& outcome) {
  if (outcome) return {.exit_code = outcome->exit_code, .reason = name_of(outcome->reason)};
  api::Ending ending{
      .exit_code = failure_status, .reason = name_of(Reason::error), .error = outcome.error().message};
  if (!outcome.error().hint.empty()) ending.hint = outcome.error().hint;
  return ending;
}

void Answer::start(const std::string& command_id, Deadline deadline) {
  if (!request_.stream) return;
  deadline_ = deadline;
  send_notes();
  add_event(call_.client, api::StartEvent{.sandbox = session_.info().id,
                                          .command_id = command_id,
                                          .timeout_ms = time_left_ms(deadline)});
  (void)call_.client.flush({Clock::now(), -1});
}

// The answer's JSON takes several times the output's size. Short output is always kept.
bool Answer::may_buffer(std::size_t held, std::size_t more) {
  if (more == 0 || held + more <= 64 * KiB) return true;
  if (is_short_of_memory_) return false;
  const auto granted = call_.client.hold_memory(8 * more);
  if (granted) return true;
  note({fmt::format("the output is cut short, since {}; stream it to get all of it",
                    granted.error().message)});
  is_short_of_memory_ = true;
  return false;
}

Result<> Answer::take(Stream stream, std::string_view bytes, const WaitLimit& limit) {
  if (request_.stream) send_notes();
  if (stream == Stream::results) {
    const auto read = cell_outputs_.feed(bytes, std::bind_front(&Answer::take_cell_output, this));
    if (!read) note({read.error().message});
    TRY(read);
  } else if (request_.stream) {
    add_event(call_.client, output_event(stream, bytes));
  } else {
    const auto index = static_cast<std::size_t>(stream);
    std::size_t room = truncated_[index] ? 0 : request_.max_buffer - buffers_[index].size();
    if (!may_buffer(buffers_[index].size(), std::min(room, bytes.size()))) room = 0;
    buffers_[index] += bytes.substr(0, room);
    truncated_[index] = truncated_[index] || bytes.size() > room;
  }
  return request_.stream ? call_.client.flush(limit) : Result<>();
}

Result<> Answer::take_cell_output(agent::CellOutput& output) {
  using Type = agent::CellOutput::Type;
  // With this much added for each string, `max_buffer` bounds the memory of many small results too.
  constexpr std::size_t overhead = 256;
  std::size_t size = overhead;
  for (const auto& [form, text] : output.data) size += form.size() + text.size() + overhead;
  auto& data = output.data;
  if (output.type == Type::exception) {
    api::CellException exception{data["name"], data["value"], data["traceback"]};
    if (request_.stream) add_event(call_.client, join_fields(exception, Json{{"event", "exception"}}));
    if (!request_.stream) cell_.exception = std::move(exception);
    return {};
  }
  api::CellResult result{std::move(data), output.type == Type::value};
  if (request_.stream) {
    add_event(call_.client, join_fields(result, Json{{"event", "result"}}));
  } else if (results_size_ + size > request_.max_buffer || !may_buffer(results_size_, size)) {
    cell_.results_truncated = true;
  } else {
    results_size_ += size;
    cell_.results.push_back(std::move(result));
  }
  return {};
}

void Answer::note(const std::vector<std::string>& lines) {
  notes_.insert(notes_.end(), lines.begin(), lines.end());
}

void Answer::send_notes() {
  note(session_.notes().take());
  for (const auto& line : std::exchange(notes_, {})) add_event(call_.client, api::NoteEvent{.text = line});
}

void Answer::finish(api::Ending ending) {
  const SessionInfo& info = session_.info();
  ending.sandbox = info.id;
  if (auto record = parse_json(exec_record); record && ending.end.is_null()) {
    ending.exec = *std::move(record);
    ending.exec.update({{"name", info.name.empty() ? Json() : Json(info.name)}, {"labels", info.labels}});
  }
  if (request_.stream) {
    send_notes();
    add_event(call_.client, join_fields(api::LastEvent(), ending));
    // A slow reader has as long as the command could have run.
    return call_.client.end_stream(request_.exec.timeout ? deadline_ : session_.deadline());
  }
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (truncated_[index]) drop_cut_character(buffers_[index]);
  }
  api::Output output{.stdout = std::move(buffers_[0]),
                     .stderr = std::move(buffers_[1]),
                     .stdout_truncated = truncated_[0],
                     .stderr_truncated = truncated_[1],
                     .notes = notes_};
  if (!is_utf8(output.stdout)) output.stdout_base64 = to_base64(output.stdout);
  if (!is_utf8(output.stderr)) output.stderr_base64 = to_base64(output.stderr);
  Json body = join_fields(ending, std::exchange(output, {}));
  if (!request_.exec.context.empty()) body.update(Json(std::exchange(cell_, {})));
  (void)call_.answer(200, body);
}

}  // namespace mayfly::pool
