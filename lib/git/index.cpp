#include "lib/git/index.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <tuple>

#include "lib/base/text.h"
#include "lib/git/hash.h"

namespace mayfly {
namespace {

constexpr unsigned assume_valid_flag = 0x8000;
constexpr unsigned extended_flag = 0x4000;
constexpr unsigned stage_shift = 12;
constexpr unsigned length_mask = 0x0FFF;
constexpr unsigned skip_worktree_flag = 0x4000;
constexpr unsigned intent_to_add_flag = 0x2000;

// Once it runs out of bytes it gives zeros, and `ok` is false.
struct Reader {
  std::string_view take(std::size_t count) {
    ok = ok && count <= rest.size();
    const auto bytes = rest.substr(0, ok ? count : 0);
    rest.remove_prefix(bytes.size());
    return bytes;
  }

  template <typename T>
  T number() {
    std::uint64_t value = 0;
    for (const unsigned char byte : take(sizeof(T))) value = value << 8 | byte;
    return static_cast<T>(value);
  }

  std::string_view rest;
  bool ok = true;
};

template <typename T>
void put(std::string& bytes, T value) {
  for (std::size_t left = sizeof value; left > 0; --left) bytes += static_cast<char>(value >> (left - 1) * 8);
}

// In the file's order.
template <typename Entry>
auto numbers_of(Entry& entry) {
  auto& seen = entry.seen;
  return std::array{&seen.ctime, &seen.ctime_ns, &seen.mtime, &seen.mtime_ns, &seen.device,
                    &seen.inode, &entry.mode,    &seen.user,  &seen.group,    &seen.size};
}

auto order_of(const IndexEntry& entry) { return std::tuple(std::string_view(entry.path), entry.stage); }

// Version 4 starts a path with the count of bytes to drop from the end of the one before.
std::string_view shared_prefix(Reader& in, std::string_view previous) {
  for (std::size_t count = 0; in.ok && count <= previous.size(); ++count) {
    const auto byte = in.number<std::uint8_t>();
    count = count << 7 | (byte & 0x7F);
    if (byte < 0x80 && count <= previous.size()) return previous.substr(0, previous.size() - count);
  }
  in.ok = false;
  return "";
}

IndexEntry read_entry(Reader& in, std::uint32_t version, std::size_t hash_bytes, std::string_view previous) {
  const std::size_t left_at_start = in.rest.size();
  IndexEntry entry;
  for (std::uint32_t* field : numbers_of(entry)) *field = in.number<std::uint32_t>();
  entry.id = in.take(hash_bytes);
  const unsigned flags = in.number<std::uint16_t>();
  const unsigned more = (flags & extended_flag) != 0 ? in.number<std::uint16_t>() : 0;
  entry.stage = flags >> stage_shift & 3;
  entry.assume_unchanged = (flags & assume_valid_flag) != 0;
  entry.skip_worktree = (more & skip_worktree_flag) != 0;
  entry.intent_to_add = (more & intent_to_add_flag) != 0;
  if (version == 4) entry.path = shared_prefix(in, previous);
  entry.path += in.take(in.rest.find('\0'));
  in.take(version == 4 ? 1 : 8 - (left_at_start - in.rest.size()) % 8);
  in.ok = in.ok && entry.path.size() <= PATH_MAX &&
          std::min<std::size_t>(entry.path.size(), length_mask) == (flags & length_mask);
  return entry;
}

// An EWAH bitmap (git's Documentation/technical/bitmap-format.txt), as far as `size` goes.
std::vector<bool> read_bitmap(Reader& in, std::size_t size) {
  std::vector<bool> bits;
  in.number<std::uint32_t>();
  Reader words{in.take(std::size_t{in.number<std::uint32_t>()} * 8)};
  in.number<std::uint32_t>();
  while (!words.rest.empty() && bits.size() < size) {
    const auto run = words.number<std::uint64_t>();
    bits.resize(std::min(size, bits.size() + (run >> 1 & UINT32_MAX) * 64), (run & 1) != 0);
    for (auto literals = run >> 33; literals > 0 && !words.rest.empty(); --literals) {
      const auto word = words.number<std::uint64_t>();
      for (int bit = 0; bit < 64; ++bit) bits.push_back((word >> bit & 1) != 0);
    }
  }
  bits.resize(size);
  return bits;
}

// A split index says which of the shared index's entries are gone, and which its own first entries replace.
bool join_shared(GitIndex& index, Reader link, const ReadSharedIndex& shared) {
  index.was_split = true;
  const std::string id = to_hex(link.take(index.hash_bytes));
  if (id.find_first_not_of('0') == std::string::npos) return link.ok;
  auto base = shared ? parse_git_index(shared("sharedindex." + id)) : std::nullopt;
  if (!base || base->hash_bytes != index.hash_bytes) return false;
  const auto removed = read_bitmap(link, base->entries.size());
  const auto replaced = read_bitmap(link, base->entries.size());
  std::size_t replacements = 0;
  for (std::size_t i = 0; i < base->entries.size(); ++i) {
    if (replaced[i] && replacements == index.entries.size()) return false;
    if (replaced[i]) {
      index.entries[replacements++].path = base->entries[i].path;
    } else if (!removed[i]) {
      index.entries.push_back(std::move(base->entries[i]));
    }
  }
  std::ranges::stable_sort(index.entries, {}, order_of);
  const auto twice = std::ranges::unique(index.entries, {}, order_of);
  index.entries.erase(twice.begin(), twice.end());
  return link.ok;
}

std::optional<GitIndex> parse_as(std::string_view bytes, std::size_t hash_bytes,
                                 const ReadSharedIndex& shared) {
  if (bytes.size() < hash_bytes) return std::nullopt;
  Reader in{bytes.substr(0, bytes.size() - hash_bytes)};
  if (in.take(4) != "DIRC") return std::nullopt;
  const auto version = in.number<std::uint32_t>();
  if (version < 2 || version > 4) return std::nullopt;
  GitIndex index{.hash_bytes = hash_bytes};
  std::size_t path_bytes = 0;
  for (auto left = in.number<std::uint32_t>(); left > 0 && in.ok; --left) {
    const auto previous = index.entries.empty() ? std::string_view() : index.entries.back().path;
    index.entries.push_back(read_entry(in, version, hash_bytes, previous));
    // A guest could fill the host's memory with short entries that each repeat a long path.
    path_bytes += index.entries.back().path.size();
    if (path_bytes > 8 * bytes.size()) return std::nullopt;
  }
  std::optional<std::string_view> link;
  while (in.ok && !in.rest.empty()) {
    const std::string_view whole = in.rest;
    const auto name = in.take(4);
    const auto content = in.take(in.number<std::uint32_t>());
    if (name == "TREE" || name == "REUC") index.extensions += whole.substr(0, whole.size() - in.rest.size());
    if (name == "link") link = content;
    index.is_sparse |= name == "sdir";
  }
  if (!in.ok || (link && !join_shared(index, {*link}, shared))) return std::nullopt;
  return index;
}

}  // namespace

const IndexEntry* GitIndex::find(std::string_view path, unsigned stage) const {
  const std::tuple wanted(path, stage);
  const auto found = std::ranges::lower_bound(entries, wanted, {}, order_of);
  return found != entries.end() && order_of(*found) == wanted ? &*found : nullptr;
}

// The file does not name its hash function, but parses with only one.
std::optional<GitIndex> parse_git_index(std::string_view bytes, const ReadSharedIndex& shared) {
  auto index = parse_as(bytes, SHA_DIGEST_LENGTH, shared);
  return index ? std::move(index) : parse_as(bytes, SHA256_DIGEST_LENGTH, shared);
}

std::string format_git_index(const GitIndex& index) {
  const auto is_extended = [](const IndexEntry& entry) { return entry.skip_worktree || entry.intent_to_add; };
  std::string bytes = "DIRC";
  put<std::uint32_t>(bytes, std::ranges::any_of(index.entries, is_extended) ? 3 : 2);
  put(bytes, static_cast<std::uint32_t>(index.entries.size()));
  for (const IndexEntry& entry : index.entries) {
    const std::size_t start = bytes.size();
    for (const std::uint32_t* field : numbers_of(entry)) put(bytes, *field);
    bytes += entry.id;
    put(bytes,
        static_cast<std::uint16_t>((entry.assume_unchanged ? assume_valid_flag : 0) |
                                   (is_extended(entry) ? extended_flag : 0) | entry.stage << stage_shift |
                                   std::min<std::size_t>(entry.path.size(), length_mask)));
    if (is_extended(entry)) {
      put(bytes, static_cast<std::uint16_t>((entry.skip_worktree ? skip_worktree_flag : 0) |
                                            (entry.intent_to_add ? intent_to_add_flag : 0)));
    }
    bytes += entry.path;
    bytes.append(8 - (bytes.size() - start) % 8, '\0');
  }
  bytes += index.extensions;
  if (index.is_sparse) bytes.append("sdir").append(4, '\0');
  GitHash hash(index.hash_bytes);
  hash.update(bytes);
  return bytes.append(from_hex(hash.finish()).value_or(""));
}

std::string digest_of(const GitIndex& index) {
  Sha256 hash;
  for (const IndexEntry& entry : index.entries) {
    hash.update(fmt::format("{} {} {} {} ", entry.mode, entry.stage, entry.intent_to_add, entry.path.size()));
    hash.update(entry.path);
    hash.update(entry.id);
  }
  return hash.finish();
}

std::string staged_digest(std::string_view bytes) {
  const auto index = parse_git_index(bytes);
  return index ? digest_of(*index) : sha256(bytes);
}

}  // namespace mayfly
