// The tools that run commands and Python.
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tools.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/base64.h"
#include "lib/base/error_kind.h"
#include "lib/base/lines.h"

namespace mayfly::cli {
namespace {

// What a tool returns takes up a model's context.
constexpr std::size_t max_images = 8;
constexpr std::size_t max_image_size = 4 * MiB;
constexpr std::size_t max_notes = 64;

// The events of one command's answer, gathered.
class Transcript {
 public:
  explicit Transcript(ToolCall& call) : call_(call) {}

  Result<> read(const api::Target& target, std::string_view body, const WaitLimit& limit) {
    LineSplitter lines(max_event_size);
    Json last;
    const auto take_line = [&](std::string_view line) -> Result<> {
      return take(last = TRY(parse_json(line)));
    };
    TRY(TRY(call_.bench.pool().open(target, body))
            .receive([&](std::string_view bytes) { return lines.feed(bytes, take_line); }, limit));
    if (const auto error = api::error_in(last)) return Failure(*error);
    return {};
  }

  std::string streams_text() const {
    std::string text;
    for (const auto& [name, excerpt] : {std::pair("stdout", &output), {"stderr", &errors}}) {
      const std::string shown = excerpt->text();
      const std::string cut = excerpt->is_cut() ? " (cut at " + format_size(Excerpt::max_size) + ")" : "";
      if (!shown.empty()) text += fmt::format("\n{}{}:\n{}", name, cut, shown);
    }
    return text;
  }

  Excerpt output;
  Excerpt errors;
  Excerpt results;
  std::vector<std::pair<std::string, std::string>> images;
  std::optional<std::uint64_t> next_offset;
  std::optional<api::Ending> ending;

 private:
  void note(std::string line) {
    if (call_.notes.size() < max_notes) call_.notes.push_back(std::move(line));
  }

  Result<> take(const Json& event) {
    const std::string kind = api::kind_of(event);
    if (kind == "note") note(TRY(api::read<api::NoteEvent>(event)).text);
    if (kind == "dropped")
      note(fmt::format("{} bytes of output were dropped before they were read",
                       TRY(api::read<api::DroppedEvent>(event)).bytes));
    if (kind == "exception") results.add(TRY(api::read<api::CellException>(event)).traceback);
    if (kind == "result") take_result(TRY(api::read<api::CellResult>(event)).data);
    if (kind == "exit") ending = TRY(api::read<api::Ending>(event));
    if (const auto next = TRY(api::read<api::LastEvent>(event)).next) next_offset = next;
    if (kind != "stdout" && kind != "stderr") return {};
    const auto written = TRY(api::read<api::OutputEvent>(event));
    const std::string bytes = api::bytes_in(written);
    (kind == "stdout" ? output : errors).add(bytes);
    next_offset = written.offset.value_or(0) + bytes.size();
    return {};
  }

  void take_result(api::Texts data) {
    results.add(data["text/plain"] + "\n");
    for (const char* type : {"image/png", "image/jpeg"}) {
      // A client refuses the whole answer if an image is not base64.
      const std::string image = from_base64(data[type]).value_or("");
      if (image.empty()) continue;
      if (images.size() == max_images || image.size() > max_image_size)
        return note(fmt::format("an image is left out: a call returns {} of up to {}", max_images,
                                format_size(max_image_size)));
      images.emplace_back(type, to_base64(image));
      return;
    }
  }

  ToolCall& call_;
};

std::optional<api::Amount> read_timeout(ToolCall& call) {
  const auto seconds = call.arguments.number("timeout");
  return seconds ? std::optional(api::Amount{fmt::format("{:.3f}s", *seconds)}) : std::nullopt;
}

// Call it after reading any other arguments. Returns the route to send the command to.
Result<api::Target> read_shell_command(ToolCall& call, api::Command& asked) {
  call.arguments.require({"command"});
  const std::string script = call.arguments.text("command").value_or("");
  const std::string id = TRY(call.sandbox());
  asked.command = {TRY(call.bench.shell(call.limit)), "-c", script};
  return api::exec_command(id);
}

// Runs a command or a cell to its end.
Result<api::Ending> run_to_end(Transcript& transcript, const api::Target& target, const Json& body,
                               const WaitLimit& limit) {
  TRY(transcript.read(target, dump_json(body), limit));
  if (!transcript.ending) return fail("the pool's answer has no exit code");
  return *transcript.ending;
}

std::string read_command_id(ToolCall& call) {
  call.arguments.require({"command_id"});
  return call.arguments.text("command_id").value_or("");
}

// Reads on from where the last call stopped, for up to `wait`.
Result<> report_output(ToolCall& call, const std::string& sandbox, const std::string& command,
                       Duration wait) {
  const auto known = call.bench.read_offsets.find(command);
  const auto target = api::attach_command(sandbox, command)
                          .with("from", known == call.bench.read_offsets.end() ? 0 : known->second)
                          .with("follow", wait > Duration());
  Transcript transcript(call);
  const auto read =
      transcript.read(target, "", {wait > Duration() ? after(wait) : no_deadline, call.limit.cancel_event});
  if (!read && read.error().errnum != ETIMEDOUT) return read;
  if (transcript.next_offset) call.bench.read_offsets[command] = *transcript.next_offset;
  call.say((transcript.ending ? fmt::format("exit code {}", transcript.ending->exit_code) : "still running") +
           transcript.streams_text());
  return {};
}

}  // namespace

Result<> run_shell(ToolCall& call) {
  api::Command asked{.stream = true};
  if (auto input = call.bytes("stdin")) asked.stdin = {*std::move(input)};
  const api::ExecSettings settings{.workdir = call.bytes("workdir"), .timeout = read_timeout(call)};
  const auto target = TRY(read_shell_command(call, asked));
  Transcript transcript(call);
  const api::Ending ending = TRY(run_to_end(transcript, target, join_fields(asked, settings), call.limit));
  const int status = ending.exit_code;
  call.say(fmt::format("exit code {}{}", status, transcript.streams_text()));
  call.result["structuredContent"] = {{"exit_code", status},
                                      {"reason", ending.reason},
                                      {"stdout", transcript.output.text()},
                                      {"stderr", transcript.errors.text()},
                                      {"stdout_truncated", transcript.output.is_cut()},
                                      {"stderr_truncated", transcript.errors.is_cut()}};
  call.result["isError"] = status != 0;
  return {};
}

Result<> run_python(ToolCall& call) {
  call.arguments.require({"code"});
  api::Cell cell{.code = call.bytes("code").value_or(""), .stream = true};
  cell.context = call.bytes("context").value_or(cell.context);
  const api::ExecSettings settings{.timeout = read_timeout(call)};
  const auto target = api::run_code(TRY(call.sandbox()));
  Transcript transcript(call);
  const int status = TRY(run_to_end(transcript, target, join_fields(cell, settings), call.limit)).exit_code;
  const std::string results = transcript.results.text();
  const std::string text = transcript.streams_text() + (results.empty() ? "" : "\n" + results);
  call.say(!text.empty() ? text.substr(1)
           : status == 0 ? "done, with no output"
                         : fmt::format("exit code {}", status));
  for (const auto& [type, image] : transcript.images) call.show_image(type, image);
  call.result["isError"] = status != 0;
  return {};
}

Result<> start_command(ToolCall& call) {
  api::Command asked;
  const api::ExecSettings settings{.workdir = call.bytes("workdir")};
  const auto target = TRY(read_shell_command(call, asked));
  const Json command =
      TRY(call.ask(target, dump_json(join_fields(asked, settings, api::Detach{.detach = true}))));
  if (const auto error = api::error_in(command)) return Failure(*error);
  call.say("started; its command_id is " + TRY(api::read<api::CommandInfo>(command)).command_id);
  return {};
}

Result<> read_output(ToolCall& call) {
  const std::string command = read_command_id(call);
  const double seconds = call.arguments.number("wait").value_or(0);
  if (!(seconds >= 0 && seconds <= 86400)) call.arguments.refuse("wait", "expected 0 to 86400 seconds");
  const bool from_start = call.arguments.boolean("from_start").value_or(false);
  const std::string sandbox = TRY(call.sandbox());
  if (from_start) call.bench.read_offsets.erase(command);
  return report_output(call, sandbox, command, Duration(static_cast<Duration::rep>(seconds * 1000)));
}

Result<> stop_command(ToolCall& call) {
  const std::string command = read_command_id(call);
  const std::string sandbox = TRY(call.sandbox());
  // The route that cancels names no sandbox, so this makes sure that the command is one of ours.
  TRY(call.ask(api::inspect_command(sandbox, command)));
  const auto cancelled = call.ask(api::cancel_command(command));
  if (!cancelled && cancelled.error().kind != ErrorKind::not_found) return Failure(cancelled.error());
  return report_output(call, sandbox, command, std::chrono::seconds(30));
}

}  // namespace mayfly::cli
