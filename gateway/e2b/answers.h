// The forms of requests and answers that all of E2B's plain HTTP routes share.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/json.h"
#include "lib/base/units.h"
#include "lib/http/server_connection.h"

namespace mayfly::gateway::e2b {

using Query = std::map<std::string, std::string>;

// Unless `known` is empty, any other parameter is refused.
Result<Query> parse_query(std::string_view text, std::initializer_list<std::string_view> known = {});

// No body reads as an empty object.
Result<Json> read_json(ServerConnection& client);

// The first fault, as `invalid`. A field that was never asked for is one.
Result<> finish(const JsonObject& object);

std::map<std::string, std::string> read_strings(JsonObject& object, const std::string& key);

// An empty object if the field is missing.
const Json& part_of(JsonObject& object, std::string_view key);

Result<> answer(ServerConnection& client, int status, const Json& body, std::vector<HttpField> fields = {});

// The error's message, with its hint.
std::string message_of(const Error& error);

// As {"code": STATUS, "message": ...}. If the answer has begun, or the client has left, the error is
// returned.
Result<> answer_error(ServerConnection& client, const Error& error, int status = 0);

// RFC 3339.
std::optional<std::int64_t> parse_time(const std::string& text);

inline Result<Json> as_result(Json value) { return Result<Json>(tl::in_place, std::move(value)); }

}  // namespace mayfly::gateway::e2b
