#include "writeback/bases.h"

#include "lib/base/sha256.h"
#include "lib/git/index.h"

namespace mayfly::writeback {
namespace {

bool is_content_of(const Node& node, const std::optional<std::string>& content) {
  if (!content) return false;
  return node.staged_digest.empty() ? sha256(*content) == node.sha256
                                    : staged_digest(*content) == node.staged_digest;
}

bool holds_refs(std::string_view inside) {
  const std::string path = fmt::format("/{}", inside);
  const bool is_log = path.find("/logs/") < path.find("/refs/") || path.ends_with("/logs/HEAD");
  return !is_log && (path.ends_with("/HEAD") || path.ends_with("/packed-refs") ||
                     path.find("/refs/") != std::string::npos);
}

}  // namespace

std::optional<std::string> read_from_disk(rootfs::ErofsReader& disk, std::string_view path,
                                          std::size_t limit) {
  const auto file = disk.look_up(path).value_or(std::nullopt);
  if (!file || !S_ISREG(file->type) || file->size > limit) return std::nullopt;
  auto content = disk.read_all(*file);
  return content ? std::optional(*std::move(content)) : std::nullopt;
}

std::optional<std::string> BaseReader::read(const std::string& path, const Node& agreed) {
  if (agreed.size == 0) return "";
  std::optional<std::string> content;
  if (const auto kept = bases_.find(path); kept != bases_.end()) content = kept->second;
  if (is_content_of(agreed, content)) return content;
  // An index may stage the same in a file of another size.
  const std::size_t limit = agreed.staged_digest.empty() ? agreed.size : max_git_index_bytes;
  content = read_from_disk(disk_, packed_.mount.single_file ? single_file_name : path, limit);
  if (is_content_of(agreed, content)) return content;
  content = read_beneath(packed_.root.get(), path, limit).value_or("");
  return is_content_of(agreed, content) ? content : std::nullopt;
}

void note_bases(Changes& changes, const ReadAgreed& read) {
  std::uint64_t spent = 0;
  for (auto& [path, change] : changes) {
    if (!change.goes_ahead() || !is_file(change.agreed())) continue;
    const std::uint64_t size = change.agreed()->size;
    const bool is_index = !change.agreed()->staged_digest.empty();
    if (change.git_dir && holds_refs(*path_under(path, *change.git_dir))) {
      // No commit can be merged without these, so they do not compete for room.
      if (size <= max_bases_bytes) change.base = read(path, change).value_or("");
    } else if ((is_index || !change.git_dir) && size <= max_merged_file_bytes && spent < max_bases_bytes) {
      auto content = read(path, change);
      if (content) spent += std::max(size, KiB);
      if (content && (is_index || is_text(*content))) change.base = *std::move(content);
    }
  }
}

}  // namespace mayfly::writeback
