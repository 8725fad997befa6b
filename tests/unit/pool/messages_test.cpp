// The API's structs against pool/openapi.json, and the way they are written and read.
#include <set>

#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/api/routes.h"
#include "lib/base/text.h"
#include "pool/server/body.h"
#include "tests/unit/checks.h"

namespace mayfly::api {
namespace {

using Names = std::set<std::string>;

const Json& document() {
  static const Json value = must(parse_json(must(read_file(OPENAPI_FILE))));
  return value;
}

const Json& resolve(const Json& schema) {
  // Every schema is a part of the document. NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
  if (!schema.contains("$ref")) return schema;
  return resolve(document().at(Json::json_pointer(schema["$ref"].get<std::string>().substr(1))));
}

const Json& named(const std::string& name) { return document()["components"]["schemas"].at(name); }

const Json& operation(const Route& route) {
  return document()["paths"].at(std::string(route.path)).at(to_lower(route.method));
}

const Json& body_of(const Route& route) {
  return resolve(operation(route).at("requestBody"))["content"].begin()->at("schema");
}

const Json& answer_of(const Route& route) {
  return resolve(operation(route).at("responses").at("200"))["content"].begin()->at("schema");
}

bool allows(const Json& schema, const std::string& type) {
  const Json types = schema.value("type", Json("string"));
  return types == type || (types.is_array() && std::ranges::count(types, Json(type)) > 0);
}

template <HasFields... Parts>
void check_object(const Json& schema, Names others = {});

template <typename T>
void check_type(const Json& given) {
  const Json& schema = resolve(given);
  if constexpr (HasFields<T>) {
    // The answer to a pause has these too.
    check_object<T>(schema,
                    std::is_same_v<T, SandboxInfo> ? Names{"writeback", "changes", "changes_at"} : Names());
  } else if constexpr (requires(T optional) { optional.has_value(); }) {
    if (std::is_same_v<T, Nullable<typename T::value_type>>) CHECK(allows(schema, "null"));
    check_type<typename T::value_type>(schema);
  } else if constexpr (!std::is_same_v<T, Json>) {
    const Json sample = T();
    CHECK(allows(schema, sample.is_number_integer() ? "integer" : sample.type_name()));
    if constexpr (requires(T list) { list.emplace_back(); }) {
      if (schema.contains("items")) check_type<typename T::value_type>(schema["items"]);
    }
  }
}

// The schema has the fields of the parts, with their types, and beside them only the `others`.
template <HasFields... Parts>
void check_object(const Json& schema, Names others) {
  const Json& properties = resolve(schema).at("properties");
  const auto check_part = [&](auto part) {
    for_each_field(part, [&]<typename T>(const std::string& key, T&) {
      INFO("the field is ", key);
      REQUIRE(properties.contains(key));
      check_type<T>(properties[key]);
      others.insert(key);
    });
  };
  (check_part(Parts()), ...);
  others.insert("encoding");  // any request may have it
  for (const auto& property : properties.items())
    CHECK_MESSAGE(others.contains(property.key()), "no struct has ", property.key());
}

TEST_CASE("openapi.json has the fields of each request's struct, and no others") {
  check_object<Command>(named("Command"));
  check_object<ExecSettings>(named("ExecSettings"));
  check_object<Detach>(named("Detach"));
  check_object<Cell>(named("Cell"));
  check_object<Save>(named("Save"));
  check_object<CheckpointName>(named("CheckpointName"));
  check_object<Fork>(named("Fork"));
  check_object<SentDisk>(named("SentDisk"));
  check_object<Update>(body_of(update_sandbox));
  check_object<Signal>(body_of(signal_command));
  check_object<Signal>(body_of(cancel_command));
  check_object<Window>(body_of(resize_command));
  check_object<Publish>(body_of(publish_port));
  check_object<MakeFolder>(body_of(make_folder));
  check_object<MovePath>(body_of(move_path));
  check_object<RemovePath>(body_of(remove_path));
  check_object<Refresh>(body_of(refresh_sandbox));
  check_object<Sync>(body_of(sync_sandbox));
  check_object<Chunks>(body_of(find_missing_pieces));
  check_object<Build>(body_of(build_image), {"cpus", "memory", "disk", "pids", "timeout", "allow_hosts",
                                             "allow_urls", "deny_hosts"});
}

TEST_CASE("openapi.json has the fields of each answer's struct, and no others") {
  check_object<SandboxList>(answer_of(list_sandboxes));
  check_object<CheckpointList>(answer_of(list_checkpoints));
  check_object<CommandList>(answer_of(list_commands));
  check_object<ContextList>(answer_of(list_contexts));
  check_object<PortList>(answer_of(list_ports));
  check_object<FileList>(answer_of(list_folder));
  check_object<ChangesList>(answer_of(list_changes));
  check_object<MissingChunks>(answer_of(find_missing_pieces));
  check_object<CaughtUp>(answer_of(catch_up_sandbox));
  check_object<DiskUpdated>(answer_of(update_sent_disk));
  check_object<WatchEvent>(answer_of(watch_folder));
  check_object<Copies>(named("Copies"));
  check_object<Ending, Output, CellResults>(named("Result"));
  check_object<StartEvent>(named("StartEvent"));
  check_object<OutputEvent>(named("OutputEvent"));
  check_object<NoteEvent>(named("NoteEvent"));
  check_object<DroppedEvent>(named("DroppedEvent"));
  check_object<CellResult>(named("ResultEvent"), {"event"});
  check_object<CellException>(named("ExceptionEvent"), {"event"});
  check_object<LastEvent>(named("RunningEvent"));
  check_object<LastEvent, Ending>(named("ExitEvent"));
}

TEST_CASE("an answer leaves out what is not set, and has null where the schema promises a field") {
  const Json command = CommandInfo{.command_id = "a"};
  CHECK(command.at("pid").is_null());
  CHECK(!command.contains("exit_code"));
  CHECK(dump_json(CheckpointInfo{.id = "a", .error = "damaged"}) ==
        R"({"error":"damaged","id":"a","name":null})");
}

TEST_CASE("a client reads the answers of other releases, and refuses one of another shape") {
  const auto read_text = [](const char* text) { return read<SandboxList>(parse_json(text)); };
  const SandboxList list = must(read_text(R"({"later": 1, "sandboxes": [{"id": "a", "name": null}]})"));
  CHECK(list.sandboxes.at(0).id == "a");
  CHECK(!list.sandboxes.at(0).name);
  for (const char* text : {"[]", "null", R"({"sandboxes": 1})", R"({"sandboxes": [{"id": 5}]})"})
    CHECK(fails_with(read_text(text), "the pool's answer is malformed"));
}

TEST_CASE("output of any bytes survives its event") {
  for (const std::string& bytes : {std::string("text\n"), std::string("a\0b", 3), std::string("\xff\xfe")})
    CHECK(bytes_in(must(read<OutputEvent>(parse_json(dump_json(output_event("stdout", bytes)))))) == bytes);
}

TEST_CASE("the pool reads the request that a client wrote, and names a field that is wrong") {
  Json body =
      Command{.command = {"cat"}, .stdin = Bytes{std::string("a\0b", 3)}, .terminal = Window{{5}, {7}}};
  JsonObject object(body);
  CHECK(Json(pool::read_part<Command>(object)) == body);
  CHECK(object.finish());
  for (const auto& [key, value] : {std::pair<std::string, Json>("stream", 1),
                                   {"stdin", 1},
                                   {"max_buffer", true},
                                   {"stdin_base64", std::string("\0", 1)},
                                   {"terminal", {{"rows", 0}}},
                                   {"terminal", {{"row", 1}}}}) {
    const Json wrong{{key, value}};
    JsonObject fields(wrong);
    pool::read_part<Command>(fields);
    CHECK(fails_with(fields.finish(), key + ": "));
  }
}

}  // namespace
}  // namespace mayfly::api
