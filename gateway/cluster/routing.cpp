#include "gateway/cluster/routing.h"

#include <future>
#include <nlohmann/json.hpp>

#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/base64.h"
#include "lib/base/error_kind.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/wire.h"

namespace mayfly::gateway {
namespace {

using Words = std::vector<std::string>;

constexpr auto gather_timeout = std::chrono::seconds(20);

std::map<unsigned, Result<Json>> ask_all(const TenantClient& pool, const api::Target& target) {
  std::map<unsigned, std::future<Result<Json>>> asked;
  for (const unsigned replica : pool.peers()->members()) {
    asked[replica] = std::async(std::launch::async, [&pool, &target, replica]() -> Result<Json> {
      api::Request request = TRY(pool.at(replica).open(target));
      TRY(request.read_head({after(gather_timeout)}));
      return request.read_json();
    });
  }
  std::map<unsigned, Result<Json>> answers;
  for (auto& [replica, answer] : asked) answers.emplace(replica, answer.get());
  return answers;
}

bool is_silence(const Error& error) {
  return error.kind == ErrorKind::unavailable || error.kind == ErrorKind::timed_out;
}

// The replica that has what the target names. Empty only if all have said that they do not.
Result<std::optional<unsigned>> search(const TenantClient& pool, const api::Target& target) {
  Result<std::optional<unsigned>> outcome;
  for (const auto& [replica, answer] : ask_all(pool, target)) {
    if (answer) return replica;
    if (is_silence(answer.error())) outcome = in_context("no replica that answers has it", answer.error());
  }
  return outcome;
}

// What placing a sandbox needs to know of its policy. The pool that gets it checks it.
struct PlacementHint {
  static PlacementHint in(std::string_view body) {
    const Json policy = parse_json(body, max_request_values).value_or(Json());
    JsonObject fields(policy);
    const bool is_encoded = fields.find("encoding") != nullptr;
    const auto plain = [&](const std::string& text) {
      return is_encoded ? from_base64(text).value_or("") : text;
    };
    PlacementHint hint{plain(fields.text("name").value_or(""))};
    for (const Json* disk : fields.array("disks")) {
      for (const auto& chunk : JsonObject(*disk).texts("pieces")) hint.chunks.push_back(plain(chunk));
    }
    return hint;
  }

  std::string name;
  Words chunks;
};

Result<Words> missing_at(const TenantClient& replica, const Words& chunks) {
  return TRY(api::read<api::MissingChunks>(
                 replica.call(api::find_missing_pieces(), dump_json(api::Chunks{chunks}))))
      .missing;
}

Result<> copy_chunks(const TenantClient& from, const TenantClient& to, const std::set<std::string>& chunks) {
  api::Request upload = TRY(to.open(api::put_pieces(), std::nullopt));
  for (const auto& chunk : chunks)
    TRY(upload.send(wire::encode(TRY(TRY(from.open(api::get_piece(chunk))).read_rest()))));
  TRY(upload.send(""));
  return upload.read_head();
}

// A client has sent its mounts' chunks to whichever replica its connection reached. If one cannot be brought,
// the pool will ask the client for it.
void bring_chunks(const TenantClient& pool, unsigned target, const Words& chunks) {
  Words wanted = chunks.empty() ? Words() : missing_at(pool.at(target), chunks).value_or(Words());
  for (const unsigned other : wanted.empty() ? std::set<unsigned>() : pool.peers()->members()) {
    const auto lacking =
        other == target || wanted.empty() ? wanted : missing_at(pool.at(other), wanted).value_or(wanted);
    std::set<std::string> had(wanted.begin(), wanted.end());
    for (const auto& chunk : lacking) had.erase(chunk);
    if (!had.empty() && copy_chunks(pool.at(other), pool.at(target), had)) wanted = lacking;
  }
}

// 0 if the refusal is final. Otherwise another replica may accept the request, and if none does, the client
// gets the refusal with the highest rank.
int rank_refusal(const Error& error) {
  if (error.kind == ErrorKind::full) return 3;
  if (error.kind == ErrorKind::unavailable) return 2;
  const bool lacks_it = error.kind == ErrorKind::invalid || error.kind == ErrorKind::not_found;
  return lacks_it && (error.field == "from" || error.field == "image") ? 1 : 0;
}

Result<api::Request> place(const TenantClient& pool, const api::Target& target, std::string_view body) {
  const PlacementHint hint = PlacementHint::in(body);
  const unsigned own = pool.peers()->own();
  // Two requests for one name go to the same replica first, which refuses the second.
  auto replicas = rank_replicas(*pool.peers(), hint.name.empty() ? random_hex(8) : hint.name);
  if (hint.name.empty()) std::ranges::stable_partition(replicas, [&](unsigned one) { return one == own; });
  if (pool.is_draining()) std::erase(replicas, own);
  Error refusal = fail(ErrorKind::unavailable, "no replica takes new sandboxes now").value();
  int best = 0;
  std::string silence;
  for (const unsigned replica : replicas) {
    bring_chunks(pool, replica, hint.chunks);
    auto request = pool.at(replica).open(target, body);
    if (!request) {
      silence = request.error().message;
      continue;
    }
    // Without a refusal the command may have run, so it is offered to no other.
    const auto head = request->read_head();
    const int rank = head || request->head().status == 0 ? 0 : rank_refusal(head.error());
    if (rank == 0) return request;
    if (rank > best) refusal = head.error();
    best = std::max(best, rank);
  }
  if (!silence.empty()) refusal.hint = silence;
  return Failure(refusal);
}

Result<Json> gather_list(const TenantClient& pool, const api::Target& target) {
  const std::string key = target.list_key();
  Json all{{key, Json::array()}};
  Json& items = all[key];
  for (const auto& [replica, answer] : ask_all(pool, target)) {
    if (!answer && !is_silence(answer.error())) return answer;
    if (!answer) all["unreachable"].push_back(replica);
    if (answer) items.insert(items.end(), answer->at(key).begin(), answer->at(key).end());
  }
  std::stable_sort(items.begin(), items.end(), [](const Json& one, const Json& other) {
    return one.value("age_ms", std::int64_t{0}) > other.value("age_ms", std::int64_t{0});
  });
  return Result<Json>(tl::in_place, std::move(all));
}

}  // namespace

std::optional<unsigned> replica_in(std::string_view id) {
  const auto bytes = id.size() == 12 || id.size() == 24 ? from_hex(id) : std::nullopt;
  return bytes ? std::optional<unsigned>(static_cast<unsigned char>(bytes->front())) : std::nullopt;
}

std::vector<unsigned> rank_replicas(const Peers& peers, std::string_view key) {
  std::map<std::string, unsigned> by_hash;
  for (const unsigned replica : peers.members())
    by_hash[sha256(fmt::format("{} {}", replica, key))] = replica;
  std::vector<unsigned> ranked;
  ranked.reserve(by_hash.size());
  for (const auto& [hash, replica] : by_hash) ranked.push_back(replica);
  return ranked;
}

Result<unsigned> find_replica(const TenantClient& pool, const api::Target& target) {
  const Peers& peers = *pool.peers();
  using enum api::Placement;
  const api::Placement placement = target.route->placement;
  if (placement == with_checkpoint)
    return TRY(search(pool, api::inspect_checkpoint(target.item))).value_or(peers.own());
  if (placement != with_sandbox && placement != with_changes && placement != with_command) return peers.own();
  if (const auto named = replica_in(target.id);
      named && (placement == with_command || target.id.size() == 12))
    return *named == peers.own() || peers.members().contains(*named) ? *named : peers.own();
  if (placement == with_command) return peers.own();
  const api::Route& lookup = placement == with_sandbox ? api::inspect_sandbox : api::inspect_changes;
  return TRY(search(pool, lookup(target.id))).value_or(peers.own());
}

Result<Json> gather(const TenantClient& pool, const api::Target& target, std::string_view body) {
  if (!target.is(api::find_missing_pieces)) return gather_list(pool, target);
  const unsigned own = pool.peers()->own();
  Words missing = TRY(api::read<api::MissingChunks>(pool.at(own).call(target, body))).missing;
  for (const unsigned replica : pool.peers()->members()) {
    if (replica != own && !missing.empty()) missing = missing_at(pool.at(replica), missing).value_or(missing);
  }
  return Result<Json>(tl::in_place, api::MissingChunks{missing});
}

bool depends_on_body(const api::Target& target) {
  return target.route->placement == api::Placement::any_replica ||
         target.route->placement == api::Placement::every_replica || target.is(api::create_checkpoint);
}

Result<> check_name_is_free(const TenantClient& pool, const api::Route& lookup, std::string_view body) {
  const std::string name = PlacementHint::in(body).name;
  // A replica that is down must not keep the others from taking work.
  if (name.empty() || !search(pool, lookup(name)).value_or(std::nullopt)) return {};
  return with_field(fail(ErrorKind::conflict, "name: '{}' is taken", name), "name");
}

Result<api::Request> open_somewhere(const TenantClient& pool, const api::Target& target,
                                    std::optional<std::string_view> body) {
  if (target.route->placement == api::Placement::any_replica) return place(pool, target, body.value_or(""));
  const TenantClient replica = pool.at(TRY(find_replica(pool, target)));
  if (target.is(api::create_checkpoint))
    TRY(check_name_is_free(pool, api::inspect_checkpoint, body.value_or("")));
  return replica.open(target, body);
}

}  // namespace mayfly::gateway
