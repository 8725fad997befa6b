// E2B's code interpreter. A context of Python is one of the pool's. One of bash is a file with the shell's
// variables, functions and folder, which each cell reads and writes.
//
// A context's language and folder are in a file in the guest, so that copies of the sandbox have them too.

#include <array>

#include "gateway/e2b/guest.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr const char* contexts_folder = "/var/tmp/e2b-contexts";
constexpr std::size_t max_contexts = 64;

// Its arguments are the file, and the names of the variables that are for this cell alone.
constexpr const char* bash_cell =
    R"sh(__state=$1 __own=("${@:2}") __code=$(cat) __given=$(declare -p _ "${@:2}")
set --
mkdir -p "${__state%/*}"
. "$__state" 2>/dev/null
eval "$__given"
__save() {
  set +eu
  unset "${__own[@]}"
  for __name in $(compgen -v); do
    case $__name in
    __* | _ | BASH* | COMP_* | DIRSTACK | EPOCH* | FUNCNAME | GROUPS | HISTCMD | LINENO | PIPESTATUS | *RANDOM | SECONDS | SHLVL) ;;
    *) declare -p "$__name" ;;
    esac
  done
  declare -f
  printf 'cd %q\n' "$PWD"
}
trap '__save >"$__state"' EXIT
eval "$__code")sh";

constexpr auto result_forms =
    std::to_array<std::pair<std::string_view, const char*>>({{"text/plain", "text"},
                                                             {"text/html", "html"},
                                                             {"text/markdown", "markdown"},
                                                             {"text/latex", "latex"},
                                                             {"image/svg+xml", "svg"},
                                                             {"image/png", "png"},
                                                             {"image/jpeg", "jpeg"},
                                                             {"application/pdf", "pdf"},
                                                             {"application/json", "json"},
                                                             {"application/javascript", "javascript"}});

struct Context {
  Json describe() const { return {{"id", id}, {"language", language}, {"cwd", folder}}; }
  std::string file() const { return fmt::format("{}/{}", contexts_folder, id); }
  std::string shell_file() const { return file() + ".sh"; }
  bool is_default() const { return id == "default" || id == "default-bash"; }

  std::string id;
  std::string language;
  std::string folder = default_home;
};

// Python's is the one that `mayfly eval` uses.
Result<Context> default_context(const std::string& language) {
  if (language == "python") return Context{"default", language};
  if (language == "bash") return Context{"default-bash", language};
  return fail(ErrorKind::invalid, "language: '{}' is not served, but python and bash are", language);
}

bool is_context_id(std::string_view id) { return id.size() == 16 && from_hex(id); }

Result<Context> find_context(const Guest& guest, const std::string& id) {
  Context context{id};
  if (context.is_default()) return default_context(id == "default" ? "python" : "bash");
  const Failure unknown = fail(ErrorKind::not_found, "there is no context '{}'", id);
  if (!is_context_id(id)) return unknown;
  auto file = guest.open(api::get_file(guest.id).with("path", context.file()));
  if (!file) return file.error().field == "path" ? unknown : Failure(file.error());
  std::string text;
  for (std::string chunk; text.size() < 8 * KiB && !(chunk = TRY(file->read_chunk())).empty();) text += chunk;
  const Json saved = parse_json(text, max_request_values).value_or(Json());
  JsonObject fields(saved);
  context.language = fields.text("language").value_or("python");
  context.folder = fields.text("cwd").value_or(default_home);
  return context;
}

Result<std::vector<std::string>> stored_ids(const Guest& guest) {
  std::vector<std::string> ids;
  const auto listing = guest.ask_for<api::FileList>(api::list_folder(guest.id).with("path", contexts_folder));
  if (!listing)
    return listing.error().field == "path" ? Result<std::vector<std::string>>() : Failure(listing.error());
  for (const auto& entry : listing->entries) {
    const std::string id = file_name(entry.path);
    if (is_context_id(id) && ids.size() < max_contexts) ids.push_back(id);
  }
  return ids;
}

Result<> list_contexts(const Guest& guest) {
  Json all = Json::array();
  for (const char* language : {"python", "bash"}) all.push_back(TRY(default_context(language)).describe());
  const auto ids = TRY(stored_ids(guest));
  for (const auto& id : ids) all.push_back(TRY(find_context(guest, id)).describe());
  return answer(guest.client, 200, all);
}

Result<> create_context(const Guest& guest) {
  const Json request = TRY(read_json(guest.client));
  JsonObject fields(request);
  Context context = TRY(default_context(fields.text("language").value_or("python")));
  context.id = random_hex(8);
  context.folder = guest.resolve(fields.text("cwd").value_or(""));
  TRY(finish(fields));
  if (TRY(stored_ids(guest)).size() == max_contexts)
    return fail(ErrorKind::full, "the sandbox has {} contexts already", max_contexts);
  TRY(guest.ask(api::put_file(guest.id).with("user", default_user).with("path", context.file()),
                context.describe()));
  return answer(guest.client, 200, context.describe());
}

// The next cell starts it again.
Result<> stop_context(const Guest& guest, const std::string& id, bool removes) {
  const Context context = TRY(find_context(guest, id));
  const auto unless_absent = [](const Result<Json>& done) {
    return done || done.error().kind == ErrorKind::not_found ? Result<>() : Failure(done.error());
  };
  TRY(unless_absent(context.language == "bash"
                        ? guest.ask(api::remove_path(guest.id), api::RemovePath{context.shell_file()})
                        : guest.ask(api::drop_context(guest.id, id))));
  if (removes) TRY(unless_absent(guest.ask(api::remove_path(guest.id), api::RemovePath{context.file()})));
  return answer(guest.client, 200, Json::object());
}

Json describe_result(const api::CellResult& shown) {
  Json result{{"type", "result"}, {"is_main_result", shown.is_value}};
  for (const auto& [type, data] : shown.data) {
    const auto* form =
        std::ranges::find(result_forms, type, &std::pair<std::string_view, const char*>::first);
    (form != result_forms.end() ? result[form->second] : result["extra"][type]) = data;
  }
  if (result.contains("json"))
    result["json"] = parse_json(result.value("json", ""), max_request_values).value_or(Json());
  // E2B shows a string without the quotes of its repr().
  const std::string text = result.value("text", "");
  if (text.size() > 1 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"'))
    result["text"] = text.substr(1, text.size() - 2);
  return result;
}

Json describe_error(const api::CellException& error) { return join_fields(error, Json{{"type", "error"}}); }

Result<api::Request> start_cell(const Guest& guest) {
  const Json request = TRY(read_json(guest.client));
  JsonObject fields(request);
  fields.require({"code"});
  const std::string code = fields.text("code").value_or("");
  const auto id = fields.text("context_id"), language = fields.text("language");
  const auto variables = read_strings(fields, "env_vars");
  TRY(finish(fields));
  const Context context = TRY(id ? find_context(guest, *id) : default_context(language.value_or("python")));
  const api::ExecSettings settings{
      .env = as_variables(variables), .workdir = context.folder, .user = default_user};
  if (context.language != "bash")
    return guest.open(api::run_code(guest.id),
                      join_fields(settings, api::Cell{.code = code, .context = context.id, .stream = true}));
  api::Command shell{.command = {"bash", "-c", bash_cell, "bash", context.shell_file()},
                     .stdin = api::Bytes{code},
                     .stream = true};
  for (const auto& [name, value] : variables) shell.command.push_back(name);
  return guest.open(api::exec_command(guest.id), join_fields(settings, shell));
}

// If the client hangs up, so does this, which interrupts the cell.
Result<> execute(const Guest& guest) {
  api::Request events = TRY(start_cell(guest));
  ServerConnection& client = guest.client;
  const auto send = [&](const Json& line) { return client.send(dump_json(line) + "\n"); };
  const auto send_text = [&](const std::string& stream, const std::string& text) {
    return send({{"type", stream}, {"text", text}, {"timestamp", unix_time_ns()}});
  };
  TRY(client.start_stream(200, {{"Content-Type", "application/x-ndjson"}}));
  bool has_raised = false;
  Json event;
  while (!(event = TRY(events.read_line())).is_null() && api::kind_of(event) != "exit") {
    const std::string kind = api::kind_of(event);
    if (kind == "stdout" || kind == "stderr")
      TRY(send_text(kind, api::bytes_in(TRY(api::read<api::OutputEvent>(event)))));
    if (const std::string note = note_in(event); !note.empty()) TRY(send_text("stderr", note));
    if (kind == "result") TRY(send(describe_result(TRY(api::read<api::CellResult>(event)))));
    if (kind == "exception") TRY(send(describe_error(TRY(api::read<api::CellException>(event)))));
    has_raised = has_raised || kind == "exception";
  }
  // The SDKs take an answer that breaks off as a sign to ask whether the sandbox lives.
  const auto ended = check_exit(event);
  if (!ended && guest.is_gone(ended.error())) return Failure(ended.error());
  if (!ended) TRY(send(describe_error({"SandboxError", ended.error().message})));
  if (ended && !has_raised && ended->exit_code != 0)
    TRY(send(describe_error({"ExitStatus", std::to_string(ended->exit_code)})));
  TRY(send({{"type", "end_of_execution"}}));
  return client.end_stream();
}

}  // namespace

Result<> serve_interpreter(const Guest& guest) {
  const std::string& method = guest.client.head().method;
  const std::string_view path = guest.client.path();
  if (method == "POST" && path == "/execute") return execute(guest);
  if (method == "POST" && path == "/contexts") return create_context(guest);
  if (method == "GET" && path == "/contexts") return list_contexts(guest);
  if (const auto context = match_path("/contexts/{id}", path); context && method == "DELETE")
    return stop_context(guest, context->id, true);
  if (const auto context = match_path("/contexts/{id}/restart", path); context && method == "POST")
    return stop_context(guest, context->id, false);
  return fail(ErrorKind::not_found, "the interpreter has no route {} {}", method, path);
}

}  // namespace mayfly::gateway::e2b
