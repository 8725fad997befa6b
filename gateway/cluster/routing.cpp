#include "gateway/cluster/routing.h"

#include <future>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/error_kind.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/wire.h"

namespace mayfly::gateway {
namespace {

using Words = std::vector<std::string>;

constexpr auto gather_timeout = std::chrono::seconds(20);

std::string_view path_of(std::string_view target) { return target.substr(0, target.find('?')); }

std::map<unsigned, Result<Json>> ask_all(const PoolClient& pool, std::string_view target) {
  std::map<unsigned, std::future<Result<Json>>> asked;
  for (const unsigned replica : pool.peers()->members()) {
    asked[replica] = std::async(std::launch::async, [&pool, target, replica]() -> Result<Json> {
      Upstream upstream = TRY(pool.at(replica).open("GET", target));
      TRY(upstream.read_head(after(gather_timeout)));
      return upstream.read_json();
    });
  }
  std::map<unsigned, Result<Json>> answers;
  for (auto& [replica, answer] : asked) answers.emplace(replica, answer.get());
  return answers;
}

bool is_silence(const Error& error) {
  return error.kind == ErrorKind::unavailable || error.kind == ErrorKind::timed_out;
}

// The replica that has what the route names. Empty only if all have said that they do not.
Result<std::optional<unsigned>> search(const PoolClient& pool, const std::string& route) {
  Result<std::optional<unsigned>> outcome;
  for (const auto& [replica, answer] : ask_all(pool, route)) {
    if (answer) return replica;
    if (is_silence(answer.error())) outcome = in_context("no replica that answers has it", answer.error());
  }
  return outcome;
}

// What placing a sandbox needs to know of its policy. The pool that gets it checks it.
struct Wish {
  static Wish in(std::string_view body) {
    const Json policy = parse_json(body).value_or(Json());
    JsonObject fields(policy);
    const bool is_encoded = fields.find("encoding") != nullptr;
    const auto plain = [&](const std::string& text) {
      return is_encoded ? from_base64(text).value_or("") : text;
    };
    Wish wish{plain(fields.text("name").value_or(""))};
    for (const Json* disk : fields.array("disks")) {
      for (const auto& piece : JsonObject(*disk).texts("pieces")) wish.pieces.push_back(plain(piece));
    }
    return wish;
  }

  std::string name;
  Words pieces;
};

Result<Words> missing_at(const PoolClient& replica, const Words& pieces) {
  const Json answer = TRY(replica.call("POST", "/v1/pieces", dump_json({{"pieces", pieces}})));
  return JsonObject(answer).texts("missing");
}

Result<> copy_pieces(const PoolClient& from, const PoolClient& to, const std::set<std::string>& pieces) {
  Upstream upload = TRY(to.open("PUT", "/v1/pieces", std::nullopt));
  for (const auto& piece : pieces)
    TRY(upload.send(wire::encode(TRY(TRY(from.open("GET", "/v1/pieces/" + piece)).read_rest()))));
  TRY(upload.send(""));
  return upload.read_head();
}

// A client has sent its mounts' pieces to whichever replica its connection reached. If one cannot be brought,
// the pool will ask the client for it.
void bring_pieces(const PoolClient& pool, unsigned target, const Words& pieces) {
  Words wanted = pieces.empty() ? Words() : missing_at(pool.at(target), pieces).value_or(Words());
  for (const unsigned other : wanted.empty() ? std::set<unsigned>() : pool.peers()->members()) {
    const auto lacking =
        other == target || wanted.empty() ? wanted : missing_at(pool.at(other), wanted).value_or(wanted);
    std::set<std::string> had(wanted.begin(), wanted.end());
    for (const auto& piece : lacking) had.erase(piece);
    if (!had.empty() && copy_pieces(pool.at(other), pool.at(target), had)) wanted = lacking;
  }
}

// How much a refusal tells the client, if another replica might not give it. 0 if it is final.
int rank_refusal(const Error& error) {
  if (error.kind == ErrorKind::full) return 3;
  if (error.kind == ErrorKind::unavailable) return 2;
  const bool lacks_it = error.kind == ErrorKind::invalid || error.kind == ErrorKind::not_found;
  return lacks_it && (error.field == "from" || error.field == "image") ? 1 : 0;
}

Result<Upstream> place(const PoolClient& pool, std::string_view target, std::string_view body) {
  const Wish wish = Wish::in(body);
  const unsigned own = pool.peers()->own();
  // Two requests for one name go to the same replica first, which refuses the second.
  auto replicas = rank_replicas(*pool.peers(), wish.name.empty() ? random_hex(8) : wish.name);
  if (wish.name.empty()) std::ranges::stable_partition(replicas, [&](unsigned one) { return one == own; });
  if (pool.is_draining()) std::erase(replicas, own);
  Error refusal = fail(ErrorKind::unavailable, "no replica takes new sandboxes now").value();
  int best = 0;
  std::string silence;
  for (const unsigned replica : replicas) {
    bring_pieces(pool, replica, wish.pieces);
    auto upstream = pool.at(replica).open("POST", target, body);
    if (!upstream) {
      silence = upstream.error().message;
      continue;
    }
    // Without a refusal the command may have run, so it is offered to no other.
    const auto head = upstream->read_head();
    const int rank = head || upstream->head().status == 0 ? 0 : rank_refusal(head.error());
    if (rank == 0) return upstream;
    if (rank > best) refusal = head.error();
    best = std::max(best, rank);
  }
  if (!silence.empty()) refusal.hint = silence;
  return Failure(refusal);
}

Result<Json> gather_list(const PoolClient& pool, std::string_view target) {
  const std::string key(path_of(target).substr(path_of(target).rfind('/') + 1));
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

Result<unsigned> find_replica(const PoolClient& pool, std::string_view target) {
  const Peers& peers = *pool.peers();
  const auto parts = split(path_of(target), '/');
  if (parts.size() < 4) return peers.own();
  const std::string_view kind = parts[2];
  const std::string item = decode_component(parts[3]).value_or("");
  const auto named = replica_in(item);
  if (named && (kind == "commands" || ((kind == "sandboxes" || kind == "changes") && item.size() == 12)))
    return *named == peers.own() || peers.members().contains(*named) ? *named : peers.own();
  if (kind != "sandboxes" && kind != "checkpoints" && kind != "changes") return peers.own();
  return TRY(search(pool, fmt::format("/v1/{}/{}", kind, percent_encode(item)))).value_or(peers.own());
}

bool is_gathered(std::string_view method, std::string_view target) {
  const std::string_view path = path_of(target);
  if (method == "POST") return target == "/v1/pieces";
  return (method == "GET" || method == "HEAD") &&
         (path == "/v1/sandboxes" || path == "/v1/checkpoints" || path == "/v1/changes");
}

Result<Json> gather(const PoolClient& pool, std::string_view target, std::string_view body) {
  if (target != "/v1/pieces") return gather_list(pool, target);
  const unsigned own = pool.peers()->own();
  const Json here = TRY(pool.at(own).call("POST", target, body));
  Words missing = JsonObject(here).texts("missing");
  for (const unsigned replica : pool.peers()->members()) {
    if (replica != own && !missing.empty()) missing = missing_at(pool.at(replica), missing).value_or(missing);
  }
  return Result<Json>(tl::in_place, Json{{"missing", missing}});
}

bool is_placed(std::string_view method, std::string_view target) {
  return method == "POST" && (target == "/v1/run" || target == "/v1/sandboxes");
}

bool depends_on_body(std::string_view method, std::string_view target) {
  return is_placed(method, target) ||
         (method == "POST" && target.starts_with("/v1/sandboxes/") && target.ends_with("/checkpoints"));
}

Result<> check_name_is_free(const PoolClient& pool, std::string_view route, std::string_view body) {
  const std::string name = Wish::in(body).name;
  // A replica that is down must not keep the others from taking work.
  if (name.empty() || !search(pool, fmt::format("{}/{}", route, percent_encode(name))).value_or(std::nullopt))
    return {};
  return with_field(fail(ErrorKind::conflict, "name: '{}' is taken", name), "name");
}

Result<Upstream> open_somewhere(const PoolClient& pool, std::string_view method, std::string_view target,
                                std::optional<std::string_view> body) {
  if (is_placed(method, target)) return place(pool, target, body.value_or(""));
  const PoolClient replica = pool.at(TRY(find_replica(pool, target)));
  if (depends_on_body(method, target)) TRY(check_name_is_free(pool, "/v1/checkpoints", body.value_or("")));
  return replica.open(method, target, body);
}

}  // namespace mayfly::gateway
