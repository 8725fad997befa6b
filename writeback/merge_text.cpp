#include "writeback/merge_text.h"

#include <unistd.h>

#include "workspace/content.h"

namespace mayfly::writeback {
namespace {

// For all of a mount's files. A guest could otherwise stall write-back with texts that are slow to compare.
constexpr Duration max_merge_time = std::chrono::minutes(1);

class FileMerger {
 public:
  FileMerger(const PackedMount& packed, const Bases& bases, Staging& staging)
      : root_(packed.root.get()),
        bases_(packed, bases),
        staging_(staging),
        scratch_(staging, "", after(max_merge_time)) {}

  // The change stays a conflict unless this gets to its end.
  Result<> merge(const std::string& path, Change& change) {
    const Node &base = *change.before, &guests = *change.after;
    const std::uint32_t hosts_mode = safe_mode(Kind::file, change.on_host->st_mode);
    const std::string hosts_hash = TRY(hash_file(root_, path));
    Node merged = guests;
    std::string content = change.content;
    if (hosts_hash != base.sha256 && hosts_hash != guests.sha256) {
      content = TRY(guests.sha256 == base.sha256 ? stage_hosts(path) : stage_merged(path, change));
      if (content.empty()) return {};
      merged.size = TRY(status_beneath(staging_.folder(), content)).st_size;
      merged.sha256 = TRY(hash_file(staging_.folder(), content));
      ::clock_gettime(CLOCK_REALTIME, &merged.mtime);
    }
    merged.mode = merge_modes(base.mode, hosts_mode, guests.mode);
    change.applied = merged.sha256 == hosts_hash && merged.mode == hosts_mode;
    change.is_merged = true;
    change.in_guest = std::exchange(change.after, std::move(merged));
    change.content = std::move(content);
    change.held = Reason::none;
    return {};
  }

 private:
  // These two return a name in the staging folder.
  Result<std::string> stage_hosts(const std::string& path) {
    auto [name, file] = TRY(staging_.add());
    TRY(copy_file(TRY(open_beneath(root_, path, O_RDONLY | O_NONBLOCK)).get(), std::move(file)));
    return name;
  }

  // Empty if the two cannot be merged.
  Result<std::string> stage_merged(const std::string& path, const Change& change) {
    if (change.before->size > max_merged_file_bytes || Clock::now() > scratch_.deadline()) return "";
    const std::string hosts = TRY(read_beneath(root_, path, max_merged_file_bytes));
    const std::string guests = TRY(read_beneath(staging_.folder(), change.content, max_merged_file_bytes));
    const auto base = bases_.read(path, *change.before);
    const auto text = base ? merge_text(scratch_, *base, hosts, guests) : std::nullopt;
    return text ? staging_.add_file(*text) : "";
  }

  int root_;
  BaseReader bases_;
  Staging& staging_;
  ScratchRepository scratch_;
};

}  // namespace

std::optional<std::string> merge_text(ScratchRepository& scratch, std::string_view base,
                                      std::string_view hosts, std::string_view guests) {
  for (const auto& [name, text] : {std::pair("base", base), {"hosts", hosts}, {"guests", guests}}) {
    if (text.size() > max_merged_file_bytes || !is_text(text) || !scratch.write(name, text))
      return std::nullopt;
  }
  // Its status is the number of conflicts.
  auto merged = scratch.git({"merge-file", "--stdout", "--quiet", "hosts", "base", "guests"});
  return merged && merged->ok ? std::optional(std::move(merged->text)) : std::nullopt;
}

void merge_files(const PackedMount& packed, const Bases& bases, Staging& staging, Changes& changes) {
  FileMerger merger(packed, bases, staging);
  for (auto& [path, change] : changes) {
    const bool are_files = is_file(change.before) && is_file(change.after) && host_has_file(change);
    if (change.held == Reason::conflict && are_files && !change.git_dir) (void)merger.merge(path, change);
  }
}

}  // namespace mayfly::writeback
