// The pools of all replicas as one: which of them a request to the pool's API is for. Every function here
// takes a client that spans replicas.
#pragma once

#include "gateway/tenant_client.h"

namespace mayfly::gateway {

// The replica that a sandbox's or a command's id names; empty for any other text.
std::optional<unsigned> replica_in(std::string_view id);

// The members, in an order that depends on `key` and is the same at every replica. When one comes or goes,
// the others keep their order.
std::vector<unsigned> rank_replicas(const Peers& peers, std::string_view key);

// For a request that names a sandbox, a command, a checkpoint or changes. Any other is this replica's.
Result<unsigned> find_replica(const TenantClient& pool, const api::Target& target);

// The answer of all replicas together. A list has `unreachable` if some did not take part.
Result<Json> gather(const TenantClient& pool, const api::Target& target, std::string_view body);

// Whether the request can be placed only once its body has been read.
bool depends_on_body(const api::Target& target);

// Sends the request to the replica that should have it. A new sandbox is offered to one after another, until
// one has the room and the image or checkpoint.
Result<api::Request> open_somewhere(const TenantClient& pool, const api::Target& target,
                                    std::optional<std::string_view> body);

// Fails as `conflict` if `lookup` finds, at any replica, something with the name that the body asks for.
Result<> check_name_is_free(const TenantClient& pool, const api::Route& lookup, std::string_view body);

}  // namespace mayfly::gateway
