// E2B's service process.Process. Each process is a detached command, and is known by its id in the guest.

#include <array>
#include <csignal>

#include "gateway/e2b/connect.h"
#include "lib/base/base64.h"
#include "lib/base/text.h"

namespace mayfly::gateway::e2b {
namespace {

Json event_of(const char* kind, Json fields) { return {{"event", {{kind, std::move(fields)}}}}; }

Result<Json> read_window(const Json& terminal) {
  JsonObject pty(terminal, "pty");
  JsonObject size(part_of(pty, "size"), "pty.size");
  Json window{{"rows", size.integer("rows").value_or(24)}, {"columns", size.integer("cols").value_or(80)}};
  TRY(finish(size).and_then([&] { return finish(pty); }));
  return as_result(std::move(window));
}

// Call it after reading any other fields. A number may have been used before, so the latest counts.
Result<Json> find_command(const Guest& guest, JsonObject& request, bool may_have_ended = false) {
  JsonObject selector(part_of(request, "process"), "process");
  const std::uint64_t pid = selector.integer("pid").value_or(0);
  TRY(finish(selector).and_then([&] { return finish(request); }));
  Json found;
  const Json answer = TRY(guest.ask(api::list_commands(guest.id)));
  for (const Json& command : answer.at("commands")) {
    if (command.at("pid") == pid && (may_have_ended || command.at("state") == "running")) found = command;
  }
  if (found.is_null()) return fail(ErrorKind::not_found, "there is no process with the id {}", pid);
  return as_result(std::move(found));
}

std::string id_of(const Json& command) { return command.at("command_id"); }

Json describe_end(const Json& exit) {
  const int status = exit.at("exit_code");
  const bool has_exited = exit.at("reason") == "exit";
  const std::string text =
      has_exited ? fmt::format("exit status {}", status) : fmt::format("signal {}", status - 128);
  Json end{{"exitCode", has_exited ? status : -1}, {"exited", has_exited}, {"status", text}};
  if (status != 0) end["error"] = text;
  return end;
}

Result<Json> follow(Rpc& rpc, const Json& command) {
  api::Request events = TRY(rpc.guest.open(api::attach_command(rpc.guest.id, id_of(command))));
  TRY(rpc.send(event_of("start", {{"pid", command.at("pid")}})));
  const auto send_output = [&](const std::string& stream, const std::string& bytes) {
    return rpc.send(event_of("data", {{command.at("terminal") == true ? "pty" : stream, to_base64(bytes)}}));
  };
  for (const auto& note : JsonObject(command).texts("notes"))
    TRY(send_output("stderr", note_in({{"event", "note"}, {"text", note}})));
  for (;;) {
    const Json event = TRY(rpc.await_event(events, event_of("keepalive", Json::object())));
    if (event.is_null() || event.at("event") == "exit") {
      TRY(check_exit(event));
      TRY(rpc.send(event_of("end", describe_end(event))));
      return as_result({});
    }
    const std::string kind = event.at("event");
    if (kind == "stdout" || kind == "stderr") TRY(send_output(kind, api::output_in(event)));
    if (const std::string note = note_in(event); !note.empty()) TRY(send_output("stderr", note));
  }
}

Result<Json> start(Rpc& rpc, JsonObject& request) {
  const Guest& guest = rpc.guest;
  JsonObject process(part_of(request, "process"), "process");
  std::vector<std::string> argv = process.texts("args");
  argv.insert(argv.begin(), process.text("cmd").value_or(""));
  auto variables = read_strings(process, "envs");
  variables.insert({{"USER", guest.user}, {"LOGNAME", guest.user}});
  Json body{{"command", argv},
            {"env", variables},
            {"user", guest.user},
            {"workdir", guest.resolve(process.text("cwd").value_or(""))},
            {"stdin_open", request.boolean("stdin").value_or(true)},
            {"detach", true},
            {"await_reader", true}};
  if (const Json* pty = request.find("pty"))
    body.update({{"terminal", TRY(read_window(*pty))}, {"stdin_open", true}});
  if (rpc.timeout) body["timeout"] = fmt::format("{}ms", rpc.timeout->count());
  TRY(finish(process).and_then([&] { return finish(request); }));
  const Json command = TRY(guest.ask(api::exec_command(guest.id), body));
  if (command.at("pid").is_null())
    return fail(ErrorKind::invalid, "{}", command.value("error", "the command did not start"));
  return follow(rpc, command);
}

Result<Json> attach(Rpc& rpc, JsonObject& request) {
  return follow(rpc, TRY(find_command(rpc.guest, request, true)));
}

Result<Json> list(Rpc& rpc, JsonObject& request) {
  TRY(finish(request));
  Json processes = Json::array();
  const Json answer = TRY(rpc.guest.ask(api::list_commands(rpc.guest.id)));
  for (const Json& command : answer.at("commands")) {
    if (command.at("state") != "running" || command.at("detached") == false || command.at("pid").is_null())
      continue;
    Json arguments = command.at("command");
    const Json program = arguments.at(0);
    arguments.erase(0);
    processes.push_back(
        {{"pid", command.at("pid")},
         {"config", {{"cmd", program}, {"args", arguments}, {"cwd", command.at("workdir")}}}});
  }
  return as_result({{"processes", processes}});
}

// In Connect a conflict would read as `already_exists`.
Result<Json> steer(const Guest& guest, const api::Target& target, std::string_view body = "") {
  auto steered = guest.pool.call(target, body);
  if (steered) return as_result(Json::object());
  if (steered.error().kind == ErrorKind::conflict) steered.error().kind = ErrorKind::invalid;
  return steered;
}

Result<Json> feed(const Guest& guest, const Json& command, const Json& input) {
  JsonObject fields(input, "input");
  const auto bytes = from_base64(fields.text("stdin").value_or(fields.text("pty").value_or("")));
  if (!bytes) fields.refuse("stdin", "this is not base64");
  TRY(finish(fields));
  return steer(guest, api::feed_command(id_of(command)).with("keep_open", true), *bytes);
}

Result<Json> send_input(Rpc& rpc, JsonObject& request) {
  const Json& input = part_of(request, "input");
  return feed(rpc.guest, TRY(find_command(rpc.guest, request)), input);
}

Result<Json> stream_input(Rpc& rpc, JsonObject& request) {
  JsonObject first(part_of(request, "start"), "start");
  TRY(finish(request));
  const Json command = TRY(find_command(rpc.guest, first));
  for (Json message; !(message = TRY(rpc.next_message())).is_null();) {
    if (message.contains("keepalive")) continue;
    JsonObject event(message);
    JsonObject data(part_of(event, "data"), "data");
    const Json& input = part_of(data, "input");
    TRY(finish(data).and_then([&] { return finish(event); }));
    TRY(feed(rpc.guest, command, input));
  }
  TRY(rpc.send(Json::object()));
  return as_result({});
}

Result<Json> close_stdin(Rpc& rpc, JsonObject& request) {
  return steer(rpc.guest, api::feed_command(id_of(TRY(find_command(rpc.guest, request)))));
}

Result<Json> update(Rpc& rpc, JsonObject& request) {
  const Json window = TRY(read_window(part_of(request, "pty")));
  return steer(rpc.guest, api::resize_command(id_of(TRY(find_command(rpc.guest, request)))),
               dump_json(window));
}

Result<Json> send_signal(Rpc& rpc, JsonObject& request) {
  const Json& asked = part_of(request, "signal");
  const bool kills = asked == "SIGNAL_SIGKILL" || asked == SIGKILL;
  if (!kills && asked != "SIGNAL_SIGTERM" && asked != SIGTERM)
    request.refuse("signal", "expected SIGNAL_SIGTERM or SIGNAL_SIGKILL");
  const Json command = TRY(find_command(rpc.guest, request));
  auto sent = rpc.guest.ask(api::signal_command(rpc.guest.id, id_of(command)),
                            {{"signal", kills ? SIGKILL : SIGTERM}});
  if (sent) return as_result(Json::object());
  if (sent.error().kind == ErrorKind::conflict) sent.error().kind = ErrorKind::not_found;
  return sent;
}

constexpr auto methods = std::to_array<NamedMethod>({{"Start", start, true},
                                                     {"Connect", attach, true},
                                                     {"StreamInput", stream_input, true},
                                                     {"List", list},
                                                     {"SendInput", send_input},
                                                     {"CloseStdin", close_stdin},
                                                     {"Update", update},
                                                     {"SendSignal", send_signal}});

}  // namespace

std::span<const NamedMethod> process_methods() { return methods; }

}  // namespace mayfly::gateway::e2b
