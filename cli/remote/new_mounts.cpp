#include "cli/remote/new_mounts.h"

#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/base64.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/wire.h"
#include "lib/policy/settings.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/machine/leftovers.h"
#include "sandbox/mounts/blob_store.h"

namespace mayfly::cli {
namespace {

// A disk is made of such blocks, so a file that grows moves the later ones by whole blocks.
constexpr std::size_t block_size = 4 * KiB;
constexpr std::size_t min_chunk_size = 128 * KiB;
constexpr std::size_t blocks_per_cut = 128;

struct Chunk {
  int file;
  off_t offset;
  std::size_t size;
};

// Shorter at the file's end.
Result<std::string> read_chunk(const Chunk& chunk) {
  std::string bytes(chunk.size, '\0');
  bytes.resize(TRY(
      check(::pread(chunk.file, bytes.data(), bytes.size(), chunk.offset), "cannot read a packed mount")));
  return bytes;
}

// The content says where to cut, so the chunks that follow a change stay the same.
std::size_t size_of_first_chunk(std::string_view bytes) {
  std::size_t size = min_chunk_size;
  while (size < bytes.size() && stable_hash(bytes.substr(size, block_size)) % blocks_per_cut != 0)
    size += block_size;
  return std::min(size, bytes.size());
}

// Returns their hashes, in order.
Result<Words> cut_into_chunks(int file, std::map<std::string, Chunk>& chunks) {
  Words hashes;
  std::string bytes;
  for (off_t offset = 0;;) {
    bytes += TRY(read_chunk({file, offset + std::ssize(bytes), max_sent_chunk_size - bytes.size()}));
    if (bytes.empty()) return hashes;
    const std::size_t size = size_of_first_chunk(bytes);
    hashes.push_back(sha256(std::string_view(bytes).substr(0, size)));
    chunks.emplace(hashes.back(), Chunk{file, offset, size});
    bytes.erase(0, size);
    offset += static_cast<off_t>(size);
  }
}

// Sends a gateway the chunks that it lacks. Returns the `disks` of a request for a sandbox.
Result<Json> send_disks(const PoolClient& pool, const Workspace& workspace) {
  const Words left_out = workspace.first_left_out();
  Json described = Json::array();
  std::map<std::string, Chunk> chunks;
  for (const MountDisk& disk : workspace.disks()) {
    auto listed = TRY(cut_into_chunks(disk.file.get(), chunks));
    described.push_back(api::SentDisk{disk.guest_path, disk.writable, disk.single_file, std::move(listed),
                                      to_base64(left_out[described.size()])});
  }
  Words hashes;
  for (const auto& [hash, chunk] : chunks) hashes.push_back(hash);
  const Words missing = TRY(api::read<api::MissingChunks>(
                                pool.call(api::find_missing_pieces(), dump_json(api::Chunks{hashes}))))
                            .missing;
  const auto read_missing = [&](const TakeBytes& take) -> Result<> {
    for (const auto& hash : missing) {
      if (!chunks.contains(hash)) return fail("the pool asks for a piece that was not offered");
      TRY(take(wire::encode(TRY(read_chunk(chunks.at(hash))))));
    }
    return {};
  };
  if (!missing.empty()) TRY(pool.upload(api::put_pieces(), read_missing));
  return Result<Json>(tl::in_place, std::move(described));
}

// One policy file may serve a parent and its copies, so a copy may repeat what it cannot change.
Result<> check_repeats(const WorkspaceSpec& asked, const SentBase& base) {
  const auto is_saved = [&](const MountSpec& mount) {
    return std::ranges::any_of(base.workspace.mounts, [&](const workspace::SavedMount& one) {
      return real_path(mount.host) == one.mount.host &&
             workspace::resolve_text("/", mount.guest) == one.mount.guest &&
             mount.writable == one.mount.writable;
    });
  };
  const auto are_among = [](const Words& some, const Words& all) {
    return std::ranges::all_of(some,
                               [&](const std::string& one) { return std::ranges::count(all, one) > 0; });
  };
  if (std::ranges::all_of(asked.mounts, is_saved) && are_among(asked.exclude, base.exclude) &&
      are_among(asked.include, base.include) && (base.skip_ignored || !asked.skip_ignored))
    return {};
  return fail(ErrorKind::invalid,
              "a copy has the -v, --exclude, --include and --skip-ignored of the sandbox that was saved");
}

}  // namespace

Result<std::unique_ptr<NewMounts>> NewMounts::prepare(const PoolClient& pool, const Spec& spec, Json& body,
                                                      const std::optional<api::Target>& origin) {
  auto self = std::make_unique<NewMounts>(pool);
  if (!pool.is_remote()) return self;
  for (const Setting& setting : settings()) {
    if (setting.for_tenants == ForTenants::by_client) body.erase(setting.key);
  }
  body.erase("path_marks");
  const WorkspaceSpec& asked = spec.workspace;
  const bool has_origin = origin || !spec.from.empty();
  const std::string log = spec.log.empty() ? "" : TRY(absolute_path(spec.log));
  self->settings_ = {.is_copy = has_origin && !checkpoint::starts_from_setup(spec),
                     .discard = asked.discard,
                     .log = log,
                     .live = asked.live};
  const Home home = TRY(Home::open());
  if (has_origin) {
    TRY(self->find_origin(home, asked, origin.value_or(api::inspect_checkpoint(spec.from))));
    // A folder of its own takes the place of a --discard that it would inherit.
    if (!asked.changes_to.empty()) body["discard"] = false;
  } else if (!asked.mounts.empty()) {
    TRY(self->send(home, asked, body));
  }
  if (self->keeps_log()) body.erase("log");
  return self;
}

Result<> NewMounts::send(const Home& home, const WorkspaceSpec& asked, Json& body) {
  const auto workspace = TRY(Workspace::prepare(asked, home, "sent"));
  for (const auto& note : workspace->notes()) tell_user(note);
  body["disks"] = TRY(send_disks(pool_, *workspace));
  workspace::SavedWorkspace saved;
  TRY(workspace->save(saved));
  settings_.changes_to = saved.review;
  folder_ = TRY(SentFolder::create(
      home, pool_,
      {"", asked.exclude, asked.include, asked.max_bytes, settings_, std::move(saved), asked.skip_ignored},
      workspace->disks()));
  body["labels"].push_back(fmt::format("{}={}", sent_mounts_label, folder_->key()));
  return {};
}

Result<> NewMounts::find_origin(const Home& home, const WorkspaceSpec& asked, const api::Target& origin) {
  auto folder = SentFolder::open(home, sent_key_in(TRY(pool_.call(origin))));
  if (!folder && folder.error().kind == ErrorKind::not_found) {
    if (asked.mounts.empty() && (asked.changes_to.empty() || !settings_.is_copy)) return {};
    return with_field(
        fail(ErrorKind::invalid,
             "the sandbox that was saved has no mounts from this state folder, so its copy takes neither "
             "-v nor --changes-to"),
        "from");
  }
  if (!folder) return Failure(folder.error());
  TRY(check_repeats(asked, folder->base()));
  settings_.changes_to = TRY(workspace::make_review_folder(asked, home));
  for (const auto& path : asked.protect) settings_.protect.push_back(TRY(absolute_path(path)));
  folder_ = *std::move(folder);
  return {};
}

NewMounts::~NewMounts() {
  if (folder_ && !is_adopted_) std::move(*folder_).remove_if_unused(pool_);
}

Result<> NewMounts::adopt(const std::string& sandbox) {
  if (!folder_) return {};
  if (!is_sandbox_id(sandbox)) return fail("the pool's answer has no id");
  is_adopted_ = true;
  SentSettings settings = settings_;
  TRY(folder_->store(sandbox, settings));
  const auto log = TRY(BoundaryLog::open(settings.log, sandbox));
  for (const workspace::SavedMount& sent : folder_->base().workspace.mounts)
    log->record(LogEvent::mount_sent, {{"path", sent.mount.guest}, {"host", sent.mount.host}});
  TRY(folder_->open_workspace(settings, {{sandbox}}))->log_inputs(*log, settings_.log.empty());
  return log->status();
}

}  // namespace mayfly::cli
