// The mounts of a remote client: the chunks of their disks, their changes, and updates to them.

#include <nlohmann/json.hpp>

#include "pool/server/routes.h"

namespace mayfly::pool {
namespace {

std::size_t mount_of(const Call& call) { return parse_number<std::size_t>(call.item).value_or(max_mounts); }

}  // namespace

Result<> find_missing_pieces(const Call& call) {
  auto chunks = TRY(parse_chunks_request(TRY(call.client.read_body())));
  std::erase_if(chunks, std::bind_front(&BlobStore::has_chunk, call.blobs()));
  return call.answer(200, api::MissingChunks{chunks});
}

Result<> put_pieces(const Call& call) {
  TRY(call.client.hold_memory(2 * max_sent_chunk_size));
  TRY(call.blobs().add_chunks([&] { return call.client.read_chunk(after(std::chrono::minutes(1))); },
                              call.upload_meter()));
  return call.answer_empty();
}

Result<> get_piece(const Call& call) {
  Fd file = TRY(call.blobs().open_chunk(call.item));
  return send_spool(call.client, "application/octet-stream", "", {.file = std::move(file)});
}

Result<> list_changes(const Call& call) {
  api::ChangesList all;
  for (const ChangesHeader& header : call.blobs().changes().list())
    all.changes.emplace_back(header.describe()).history.reset();
  return call.answer(200, all);
}

Result<> inspect_changes(const Call& call) {
  // A sandbox that is ending is about to store its last changes.
  const auto session = call.pool.find(call.id, call.client.tenant());
  if (session && (*session)->state() == Session::State::ending) TRY((*session)->end());
  return call.answer(200, TRY(call.blobs().changes().find(call.id)).describe());
}

Result<> get_changes(const Call& call) {
  const auto serial = TRY(parse_serial_query(call.client.query()));
  Fd file = TRY(call.blobs().changes().open(call.id, mount_of(call), serial));
  return send_spool(call.client, "application/octet-stream", "", {.file = std::move(file)});
}

Result<> drop_changes(const Call& call) {
  call.blobs().changes().drop(call.id);
  return call.answer_empty();
}

Result<> update_sent_disk(const Call& call) {
  const std::string id = TRY(parse_update_id_query(call.client.query()));
  workspace::UpdateReceipt receipt;
  TRY(transfer(call, [&](Session&, Sandbox& sandbox) -> Result<> {
    receipt = TRY(sandbox.mounts().update_sent_disk(mount_of(call), id,
                                                    [&] { return call.client.read_chunk(no_deadline); }));
    return {};
  }));
  return call.answer(200, api::DiskUpdated{receipt.in_the_way, encode_history(receipt.history)});
}

}  // namespace mayfly::pool
