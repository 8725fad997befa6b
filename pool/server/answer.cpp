#include "pool/server/answer.h"

#include "lib/base/base64.h"
#include "lib/base/text.h"

namespace mayfly::pool {
namespace {

constexpr std::array stream_names{"stdout", "stderr"};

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

// Output with NULs goes as base64, because JSON spends six bytes on each NUL.
Json output_event(Stream stream, std::string_view bytes) {
  Json event{{"event", stream_names.at(static_cast<std::size_t>(stream))}};
  const bool is_text = bytes.find('\0') == std::string_view::npos && is_utf8(bytes);
  event[is_text ? "text" : "base64"] = is_text ? std::string(bytes) : to_base64(bytes);
  return event;
}

Json describe_outcome(const Result<Outcome>& outcome) {
  const Outcome shown = outcome.value_or(Outcome{Reason::error, failure_status});
  Json fields{{"exit_code", shown.exit_code}, {"reason", name_of(shown.reason)}};
  if (!outcome) fields["error"] = outcome.error().message;
  if (!outcome && !outcome.error().hint.empty()) fields["hint"] = outcome.error().hint;
  return fields;
}

void Answer::start(const std::string& command_id, Deadline deadline) {
  if (!request_.stream) return;
  deadline_ = deadline;
  send_notes();
  add_event(call_.client, {{"event", "start"},
                           {"sandbox", session_.info().id},
                           {"command_id", command_id},
                           {"timeout_ms", time_left_ms(deadline)}});
  (void)call_.client.flush({Clock::now(), -1});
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
    const std::size_t room = request_.max_buffer - buffers_[index].size();
    buffers_[index] += bytes.substr(0, room);
    truncated_[index] = truncated_[index] || bytes.size() > room;
  }
  return request_.stream ? call_.client.flush(limit) : Result<>();
}

Result<> Answer::take_cell_output(agent::CellOutput& output) {
  using Type = agent::CellOutput::Type;
  // With this much added for each string, `max_buffer` bounds the memory of many small results too.
  constexpr std::size_t overhead = 256;
  const bool is_exception = output.type == Type::exception;
  std::size_t size = overhead;
  for (const auto& [form, text] : output.data) size += form.size() + text.size() + overhead;
  auto& data = output.data;
  Json fields = is_exception
                    ? Json{{"name", data["name"]}, {"value", data["value"]}, {"traceback", data["traceback"]}}
                    : Json{{"data", data}, {"is_value", output.type == Type::value}};
  if (request_.stream) {
    fields["event"] = is_exception ? "exception" : "result";
    add_event(call_.client, fields);
  } else if (is_exception) {
    cell_["exception"] = std::move(fields);
  } else if (results_size_ + size > request_.max_buffer) {
    cell_["results_truncated"] = true;
  } else {
    results_size_ += size;
    cell_["results"].push_back(std::move(fields));
  }
  return {};
}

void Answer::note(const std::vector<std::string>& lines) {
  notes_.insert(notes_.end(), lines.begin(), lines.end());
}

void Answer::send_notes() {
  note(session_.notes().take());
  for (const auto& line : std::exchange(notes_, {}))
    add_event(call_.client, {{"event", "note"}, {"text", line}});
}

void Answer::finish(Json body) {
  body["sandbox"] = session_.info().id;
  if (request_.stream) {
    send_notes();
    body["event"] = "exit";
    add_event(call_.client, body);
    // A slow reader has as long as the command could have run.
    return call_.client.end_stream(request_.exec.timeout ? deadline_ : session_.deadline());
  }
  body["notes"] = notes_;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const std::string name = stream_names[index];
    if (truncated_[index]) drop_cut_character(buffers_[index]);
    if (!is_utf8(buffers_[index])) body[name + "_base64"] = to_base64(buffers_[index]);
    body[name] = std::move(buffers_[index]);
    body[name + "_truncated"] = truncated_[index];
  }
  if (!request_.exec.context.empty()) body.update(cell_);
  (void)call_.answer(200, body);
}

}  // namespace mayfly::pool
