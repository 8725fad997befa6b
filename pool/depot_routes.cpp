// The mounts of a remote client: the pieces of their disks, their changes, and updates to them.

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "pool/routes.h"

namespace mayfly::pool {
namespace {

// It becomes part of a path. The sandbox may be long gone, so no name can stand for it.
Result<> check_id(const Call& call) {
  if (call.id.size() == 12 && from_hex(call.id)) return {};
  return fail(ErrorKind::not_found, "'{}' is not a sandbox's id", call.id);
}

std::size_t mount_of(const Call& call) { return parse_number<std::size_t>(call.item).value_or(max_mounts); }

}  // namespace

Result<> find_missing_pieces(const Call& call) {
  auto pieces = TRY(parse_pieces_request(TRY(call.client.read_body())));
  std::erase_if(pieces, std::bind_front(&Depot::has_piece, call.depot()));
  return call.answer(200, {{"missing", pieces}});
}

Result<> put_pieces(const Call& call) {
  TRY(call.depot().add_pieces([&] { return call.client.read_piece(after(std::chrono::minutes(1))); }));
  call.client.answer({});
  return {};
}

Result<> get_piece(const Call& call) {
  return send_spool(call.client, "application/octet-stream", "",
                    {.file = TRY(call.depot().open_piece(call.item))});
}

Result<> get_changes(const Call& call) {
  TRY(check_id(call));
  return send_spool(call.client, "application/octet-stream", "",
                    {.file = TRY(call.depot().open_changes(call.id, mount_of(call)))});
}

Result<> drop_changes(const Call& call) {
  TRY(check_id(call));
  call.depot().drop_changes(call.id);
  call.client.answer({});
  return {};
}

Result<> update_sent_disk(const Call& call) {
  std::string in_the_way;
  TRY(transfer(call, [&](Session&, Sandbox& sandbox) -> Result<> {
    in_the_way =
        TRY(sandbox.update_sent_disk(mount_of(call), [&] { return call.client.read_piece(no_deadline); }));
    return {};
  }));
  return call.answer(200, {{"in_the_way", in_the_way}});
}

}  // namespace mayfly::pool
