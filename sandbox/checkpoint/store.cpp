#include "sandbox/checkpoint/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/store/formats.h"
#include "lib/store/lease.h"
#include "lib/store/store.h"

namespace mayfly::checkpoint {
namespace {

constexpr std::string_view held_prefix = ".held-";
constexpr std::string_view paused_prefix = "paused-";

// Holds the id of the boot in which all of the folder's files last matched their checksums.
constexpr const char* checked_file = "checked";

Result<std::string> read_whole(int folder, const std::string& name) {
  return read_file_at(folder, name, 4 * GiB);
}

Failure damaged(const Error& cause) { return in_context("it is damaged", cause); }

Result<Record> read_record(int folder) {
  const auto bytes = read_whole(folder, record_file);
  if (bytes) return decode_record(*bytes);
  return is_shortage(bytes.error()) ? Failure(bytes.error()) : damaged(bytes.error());
}

const std::string& this_boot() {
  static const std::string id = read_file("/proc/sys/kernel/random/boot_id").value_or(random_hex(16));
  return id;
}

// To read every file for every copy would make a start as slow as the checkpoint is large. So files are read
// once in each boot of the host, and again whenever their size or time is not what it was.
Result<> check_files(int folder, std::span<const StoredFile> files) {
  const bool is_checked = read_whole(folder, checked_file) == this_boot();
  for (const StoredFile& file : files) {
    if (is_checked && looks_untouched(folder, file)) continue;
    if (const auto sound = verify_file(folder, file); !sound)
      return is_shortage(sound.error()) ? Failure(sound.error()) : damaged(sound.error());
  }
  return {};
}

Result<> load(Checkpoint& checkpoint) {
  const int folder = checkpoint.folder();
  checkpoint.record = TRY(read_record(folder));
  TRY(check_files(folder, checkpoint.record.files));
  if (read_whole(folder, checked_file) != this_boot()) (void)write_file_at(folder, checked_file, this_boot());
  checkpoint.contents = TRY(decode_contents(TRY(read_whole(folder, contents_file))));
  return {};
}

void remove_unheld(const std::string& root) {
  for (const auto& entry : names_in(root)) {
    if (entry.starts_with(held_prefix)) remove_if_abandoned(fmt::format("{}/{}", root, entry));
  }
}

bool has_expired(const Listing& listing) {
  return listing.record && listing.record->expires_ns <= unix_time_ns();
}

// What the folder's name alone says.
Listing parse_entry(const std::string& entry) {
  const bool is_paused = entry.starts_with(paused_prefix);
  const std::size_t start = is_paused ? paused_prefix.size() : 0,
                    plus = std::min(entry.find('+'), entry.size());
  const Kind kind = is_paused ? Kind::paused : entry.starts_with('.') ? Kind::fork : Kind::checkpoint;
  const std::size_t at = std::min(entry.find('@'), plus);
  return {entry, kind, entry.substr(start, at - start), at == plus ? "" : entry.substr(at + 1, plus - at - 1),
          entry.substr(std::min(plus + 1, entry.size()))};
}

std::string held_entry(const std::string& tenant) {
  return fmt::format("{}{}{}{}", held_prefix, new_held_name(), tenant.empty() ? "" : "@", tenant);
}

std::string entry_for(const Record& record) {
  return (record.kind == Kind::paused ? std::string(paused_prefix) + record.sandbox : record.id) +
         (record.tenant.empty() ? "" : "@" + record.tenant) + (record.name.empty() ? "" : "+" + record.name);
}

}  // namespace

std::string title_of(Kind kind, const std::string& ref) {
  return fmt::format("the {} '{}'", kind == Kind::paused ? "paused sandbox" : "checkpoint", ref);
}

Checkpoint::~Checkpoint() {
  folder_.reset();
  if (const auto lock = make_locked_directory(root_)) remove_unheld(root_);
}

Result<> Checkpoint::seal(const std::string& name) {
  record.files.push_back(TRY(seal_file(folder(), name)));
  return {};
}

Result<> Checkpoint::add(const std::string& name, std::string_view bytes) {
  TRY(write_file_at(folder(), name, bytes));
  return seal(name);
}

Result<> Checkpoint::link_from(const Checkpoint& other, const std::string& name) {
  if (std::ranges::count(record.files, name, &StoredFile::name) > 0) return {};
  const auto file = std::ranges::find(other.record.files, name, &StoredFile::name);
  if (file == other.record.files.end())
    return fail("the checkpoint {} has no file {}", other.record.id, name);
  if (const auto sound = check_files(other.folder(), {file, 1}); !sound)
    return in_context("the checkpoint that it builds on", sound.error());
  TRY(check(::linkat(other.folder(), name.c_str(), folder(), name.c_str(), 0), "cannot link {}", name));
  record.files.push_back(*file);
  return {};
}

Store Store::seen_by(std::string tenant, const TenantLimits& limits) const {
  Store view = *this;
  view.tenant_ = std::move(tenant);
  view.limits_ = limits;
  return view;
}

std::vector<std::string> Store::entries() const { return names_in(root_); }

Listing Store::describe(const std::string& entry) const {
  Listing listing = parse_entry(entry);
  listing.record = open_file(root_ + "/" + entry, O_RDONLY | O_DIRECTORY).and_then([](const Fd& folder) {
    return read_record(folder.get());
  });
  return listing;
}

std::vector<Listing> Store::list(Kind kind) const {
  std::vector<Listing> all;
  for (const auto& entry : entries()) {
    if (const Listing named = parse_entry(entry); named.kind == kind && can_see(named))
      all.push_back(describe(entry));
  }
  std::erase_if(all, has_expired);
  std::ranges::sort(all, {}, [](const Listing& one) { return one.record ? one.record->created_ns : 0; });
  return all;
}

Result<Listing> Store::find(Kind kind, const std::string& ref) const {
  for (const auto& entry : entries()) {
    const Listing named = parse_entry(entry);
    const bool is_meant = ref == named.id ? can_see(named) : ref == named.name && named.tenant == tenant_;
    if (named.kind != kind || ref.empty() || !is_meant) continue;
    Listing listing = describe(entry);
    if (has_expired(listing)) return fail(ErrorKind::not_found, "{} has expired", title_of(kind, ref));
    return listing;
  }
  if (kind == Kind::paused) return fail(ErrorKind::not_found, "there is no paused sandbox '{}'", ref);
  return with_hint(fail(ErrorKind::not_found, "there is no checkpoint '{}'", ref),
                   "`mayfly checkpoint ls` lists them");
}

Result<Record> Store::read(Kind kind, const std::string& ref) const {
  auto record = blame("", TRY(find(kind, ref)).record);
  if (!record) return in_context("cannot use " + title_of(kind, ref), record.error());
  return record;
}

Result<std::shared_ptr<const Checkpoint>> Store::open(Kind kind, const std::string& ref) const {
  Fd lock = TRY(make_locked_directory(root_));
  const Listing found = TRY(find(kind, ref));
  Fd folder = TRY(hold_directory(root_ + "/" + found.entry));
  lock.reset();
  auto checkpoint = std::make_shared<Checkpoint>(root_, found.entry, std::move(folder));
  if (const auto loaded = blame("", load(*checkpoint)); !loaded)
    return in_context("cannot use " + title_of(kind, found.name.empty() ? found.id : found.name),
                      loaded.error());
  return checkpoint;
}

Result<> Store::hide(const std::string& entry) const {
  const std::string hidden = root_ + "/" + held_entry(parse_entry(entry).tenant);
  TRY(check(::rename((root_ + "/" + entry).c_str(), hidden.c_str()), "cannot remove {}/{}", root_, entry));
  return {};
}

Result<> Store::remove(Kind kind, const std::string& ref) const {
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(hide(TRY(find(kind, ref)).entry));
  remove_unheld(root_);
  return {};
}

Result<> Store::check_place_is_free(const Record& record) const {
  if (record.kind == Kind::fork) return {};
  if (!tenant_.empty() && list(Kind::checkpoint).size() + list(Kind::paused).size() >= limits_.count) {
    return with_hint(
        fail(ErrorKind::full, "{} is at its quota of {} checkpoints and paused sandboxes (max_checkpoints)",
             tenant_, limits_.count),
        "remove one");
  }
  if (!find(record.kind, record.name)) return {};
  return with_field(fail(ErrorKind::conflict, "{} exists already", title_of(record.kind, record.name)),
                    "name");
}

Result<std::shared_ptr<Checkpoint>> Store::make_draft(Record record) const {
  sweep();
  TRY(check_place_is_free(record));
  Fd lock = TRY(make_locked_directory(root_));
  const std::string entry = held_entry(record.tenant);
  TRY(make_directories(root_ + "/" + entry));
  auto draft = std::make_shared<Checkpoint>(root_, entry, TRY(hold_directory(root_ + "/" + entry)));
  draft->record = std::move(record);
  return draft;
}

Result<> Store::import_file(Checkpoint& draft, const std::string& name, int file) const {
  if (std::ranges::count(draft.record.files, name, &StoredFile::name) > 0) return {};
  for (const auto& entry : entries()) {
    if (!exists(fmt::format("{}/{}/{}", root_, entry, name))) continue;
    Checkpoint other(root_, entry, hold_directory(root_ + "/" + entry).value_or(Fd()));
    other.record = read_record(other.folder()).value_or(Record());
    if (draft.link_from(other, name)) return {};
  }
  const std::uint64_t before = room();
  std::uint64_t size = 0;
  for (const Range& range : TRY(data_ranges(file))) size += range.size;
  if (size > before) return over_quota();
  TRY(link_or_copy(file, draft.folder(), name));
  return draft.seal(name);
}

Result<> Store::publish(Checkpoint& draft) const {
  const Record& record = draft.record;
  TRY(draft.add(contents_file, stored::encode(stored::checkpoint_contents, draft.contents)));
  TRY(write_file_at(draft.folder(), record_file, encode_record(record)));
  TRY(write_file_at(draft.folder(), checked_file, this_boot()));
  // A fork's files are of no use after a crash.
  if (record.kind != Kind::fork) {
    for (const StoredFile& file : record.files) TRY(flush_path(file.name, draft.folder()));
    for (const char* name : {record_file, "."}) TRY(flush_path(name, draft.folder()));
  }
  const Fd lock = TRY(make_locked_directory(root_));
  if (bytes_used() > limit()) return over_quota();
  if (record.kind == Kind::fork) return {};
  TRY(check_place_is_free(record));
  const std::string entry = entry_for(record);
  TRY(check(::renameat(lock.get(), draft.entry_.c_str(), lock.get(), entry.c_str()), "cannot create {}/{}",
            root_, entry));
  if (auto flushed = flush_path(".", lock.get()); !flushed) {
    (void)hide(entry);
    return flushed;
  }
  return {};
}

// A file that two tenants share counts for each, so that neither's figure depends on the other.
Uses Store::uses(bool by_tenant) const {
  std::set<std::pair<std::string, ino_t>> seen;
  Uses uses;
  for (const auto& entry : entries()) {
    const std::string tenant = by_tenant ? parse_entry(entry).tenant : "";
    for (const auto& name : names_in(root_ + "/" + entry)) {
      struct stat status {};
      if (name.starts_with(staging_prefix) ||
          ::stat(fmt::format("{}/{}/{}", root_, entry, name).c_str(), &status) != 0)
        continue;
      if (seen.emplace(tenant, status.st_ino).second) uses[tenant] += status.st_blocks * 512;
    }
  }
  return uses;
}

std::uint64_t Store::bytes_used() const { return uses(!tenant_.empty())[tenant_]; }

std::uint64_t Store::limit() const {
  if (tenant_.empty()) return quota_;
  return std::min(limits_.bytes, Shares{quota_, limits_.tenants}.limit_for(tenant_, uses(true)));
}

std::uint64_t Store::room() const {
  const std::uint64_t most = limit();
  return most - std::min(most, bytes_used());
}

Failure Store::over_quota() const {
  if (!tenant_.empty()) {
    return with_hint(
        fail(ErrorKind::full, "it would take {} past its {}", tenant_,
             limit() == limits_.bytes ? "max_stored" : "share of the pool's checkpoint_quota"),
        "a checkpoint counts with its memory, its disks and its image; remove what you no longer "
        "need, or ask the server's operator for more room");
  }
  return with_hint(
      fail(ErrorKind::full, "it would take the checkpoints in {} past their quota of {}", root_,
           format_size(quota_)),
      "remove some with `mayfly checkpoint rm`, or raise checkpoint_quota in the pool's configuration");
}

std::size_t Store::sweep(Duration max_age) const {
  const auto lock = exists(root_) ? make_locked_directory(root_) : Fd();
  if (!lock) return 0;
  std::size_t removed = 0;
  for (const auto& entry : entries()) {
    if (entry.starts_with('.')) continue;
    const Listing listing = describe(entry);
    struct stat status {};
    const bool is_abandoned = !listing.record && !is_shortage(listing.record.error()) &&
                              ::fstatat(lock->get(), entry.c_str(), &status, 0) == 0 &&
                              age_of(unix_ns_of(status.st_mtim)) >= max_age;
    if ((has_expired(listing) || is_abandoned) && hide(entry)) ++removed;
  }
  remove_unheld(root_);
  return removed;
}

}  // namespace mayfly::checkpoint
