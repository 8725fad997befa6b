#include "cli/remote/chunks.h"

#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/sha256.h"
#include "lib/base/wire.h"
#include "sandbox/mounts/blob_store.h"

namespace mayfly::cli {
namespace {

// A disk is made of such blocks, so a file that grows moves the later ones by whole blocks.
constexpr std::size_t block_size = 4 * KiB;
constexpr std::size_t min_piece_size = 128 * KiB;
constexpr std::size_t blocks_per_cut = 128;

struct Piece {
  int file;
  off_t offset;
  std::size_t size;
};

// Shorter at the file's end.
Result<std::string> read_at(const Piece& piece) {
  std::string bytes(piece.size, '\0');
  bytes.resize(TRY(
      check(::pread(piece.file, bytes.data(), bytes.size(), piece.offset), "cannot read a packed mount")));
  return bytes;
}

// The content says where to cut, so the pieces behind a change are the same as before it.
std::size_t size_of_first_piece(std::string_view bytes) {
  std::size_t size = min_piece_size;
  while (size < bytes.size() && stable_hash(bytes.substr(size, block_size)) % blocks_per_cut != 0)
    size += block_size;
  return std::min(size, bytes.size());
}

// Returns their hashes, in order.
Result<Words> cut(int file, std::map<std::string, Piece>& pieces) {
  Words hashes;
  std::string bytes;
  for (off_t offset = 0;;) {
    bytes += TRY(read_at({file, offset + std::ssize(bytes), max_piece_size - bytes.size()}));
    if (bytes.empty()) return hashes;
    const std::size_t size = size_of_first_piece(bytes);
    hashes.push_back(sha256(std::string_view(bytes).substr(0, size)));
    pieces.emplace(hashes.back(), Piece{file, offset, size});
    bytes.erase(0, size);
    offset += static_cast<off_t>(size);
  }
}

}  // namespace

Result<Json> send_disks(const PoolClient& pool, const std::vector<MountDisk>& disks) {
  Json described = Json::array();
  std::map<std::string, Piece> pieces;
  for (const MountDisk& disk : disks)
    described.push_back(
        api::SentDisk{disk.guest_path, disk.writable, disk.single_file, TRY(cut(disk.file.get(), pieces))});
  Words hashes;
  for (const auto& [hash, piece] : pieces) hashes.push_back(hash);
  const Words missing = TRY(api::read<api::MissingChunks>(
                                pool.call(api::find_missing_pieces(), dump_json(api::Chunks{hashes}))))
                            .missing;
  const auto read_missing = [&](const TakeBytes& take) -> Result<> {
    for (const auto& hash : missing) {
      if (!pieces.contains(hash)) return fail("the pool asks for a piece that was not offered");
      TRY(take(wire::encode(TRY(read_at(pieces.at(hash))))));
    }
    return {};
  };
  if (!missing.empty()) TRY(pool.upload(api::put_pieces(), read_missing));
  return Result<Json>(tl::in_place, std::move(described));
}

}  // namespace mayfly::cli
