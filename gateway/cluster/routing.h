// The pools of all replicas as one: which of them a request to the pool's API is for. Every function here
// takes a client that spans replicas.
#pragma once

#include "gateway/upstream.h"

namespace mayfly::gateway {

// The replica that a sandbox's or a command's id names; empty for any other text.
std::optional<unsigned> replica_in(std::string_view id);

// The members in an order that is the same at every replica, and that the others keep when one comes or goes.
std::vector<unsigned> rank_replicas(const Peers& peers, std::string_view key);

// For a request that names a sandbox, a command or a checkpoint. Any other is this replica's.
Result<unsigned> find_replica(const PoolClient& pool, std::string_view target);

// Whether all replicas together answer the request. gather() then gives that answer. A list has `unreachable`
// if some did not take part.
bool is_gathered(std::string_view method, std::string_view target);
Result<Json> gather(const PoolClient& pool, std::string_view target, std::string_view body);

// Whether the request makes a sandbox, which any replica could do.
bool is_placed(std::string_view method, std::string_view target);

// Whether open_somewhere() must see the request's body.
bool depends_on_body(std::string_view method, std::string_view target);

// Sends the request to the replica that should have it. A new sandbox is offered to one after another, until
// one has the room and the image or checkpoint.
Result<Upstream> open_somewhere(const PoolClient& pool, std::string_view method, std::string_view target,
                                std::optional<std::string_view> body);

// Fails as `conflict` if any replica has something under `route` with the name that the body asks for.
Result<> check_name_is_free(const PoolClient& pool, std::string_view route, std::string_view body);

}  // namespace mayfly::gateway
