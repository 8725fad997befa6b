// Passing a request and its answer through, in both directions at once and a chunk at a time.
#pragma once

#include "lib/http/server_connection.h"

namespace mayfly::gateway {

// The fields that are meant for the other end, and not for this connection (RFC 9110, section 7.6.1). Those
// of the body's framing are left out too.
std::vector<HttpField> end_to_end_fields(const HttpHead& head);

// Sends the client's request to `server` with this target and these fields, and the answer back. The server
// may be hostile. If the client asked for an upgrade and the server grants it, this goes on as relay().
Result<> forward(ServerConnection& client, HttpConnection& server, std::string_view target,
                 std::vector<HttpField> fields);

// Carries raw bytes both ways, until both have ended or either side has gone. An end is passed on as one.
Result<> relay(HttpConnection& client, HttpConnection& server);

}  // namespace mayfly::gateway
