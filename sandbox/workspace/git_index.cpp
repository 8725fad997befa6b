// As in base/sha256.cpp, the EVP interface would cost more than the hashing.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "sandbox/workspace/git_index.h"

#include <algorithm>
#include <climits>

#include "base/sha256.h"
#include "base/text.h"

namespace mayfly::workspace {
namespace {

constexpr std::size_t header_bytes = 12;
constexpr std::size_t mode_offset = 24;
constexpr std::size_t object_offset = 40;
constexpr unsigned assume_valid_flag = 0x8000;
constexpr unsigned extended_flag = 0x4000;
constexpr unsigned stage_mask = 0x3000;
constexpr unsigned length_mask = 0x0FFF;

struct Entry {
  std::size_t start;
  std::size_t flags_at;
  unsigned flags;
  std::string_view path;
};
using Visit = std::function<void(const Entry&)>;

std::uint32_t big_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  for (const unsigned char byte : bytes) value = value << 8 | byte;
  return value;
}

// Version 4 starts a path with the count of bytes to drop from the end of the one before.
bool drop_suffix(std::string_view body, std::size_t& at, std::string& path) {
  for (std::size_t count = 0; at < body.size() && count <= path.size(); ++count) {
    const auto byte = static_cast<unsigned char>(body[at++]);
    count = count << 7 | (byte & 0x7F);
    if (byte >= 0x80) continue;
    if (count > path.size()) return false;
    path.resize(path.size() - count);
    return true;
  }
  return false;
}

// Returns the extensions, which follow the entries; nothing if the entries do not parse.
std::optional<std::string_view> walk(std::string_view index, std::size_t hash_bytes, const Visit& visit) {
  if (!index.starts_with("DIRC") || index.size() < header_bytes + hash_bytes) return std::nullopt;
  const auto body = index.substr(0, index.size() - hash_bytes);
  const auto version = big_endian(body.substr(4, 4));
  if (version < 2 || version > 4) return std::nullopt;
  std::size_t at = header_bytes;
  std::string path;
  for (auto left = big_endian(body.substr(8, 4)); left > 0; --left) {
    Entry entry{.start = at, .flags_at = at + object_offset + hash_bytes};
    if (entry.flags_at + 2 > body.size()) return std::nullopt;
    entry.flags = big_endian(body.substr(entry.flags_at, 2));
    at = entry.flags_at + ((entry.flags & extended_flag) != 0 ? 4 : 2);
    if (version < 4) path.clear();
    if (version == 4 && !drop_suffix(body, at, path)) return std::nullopt;
    const auto end = body.find('\0', at);
    if (end == std::string_view::npos) return std::nullopt;
    path += body.substr(at, end - at);
    if (path.empty() || path.size() > PATH_MAX) return std::nullopt;
    if (std::min<std::size_t>(path.size(), length_mask) != (entry.flags & length_mask)) return std::nullopt;
    at = version == 4 ? end + 1 : entry.start + (end - entry.start + 8) / 8 * 8;
    entry.path = path;
    visit(entry);
  }
  if (at > body.size()) return std::nullopt;
  return body.substr(at);
}

// A split index has only part of the entries.
bool is_whole(std::string_view extensions) {
  while (extensions.size() >= 8 && !extensions.starts_with("link")) {
    const std::size_t size = 8 + std::size_t{big_endian(extensions.substr(4, 4))};
    if (size > extensions.size()) return false;
    extensions.remove_prefix(size);
  }
  return extensions.empty();
}

// The file does not name its hash function, but parses with only one. Returns the size of a hash, or 0.
std::size_t for_each_entry(std::string_view index, const Visit& visit) {
  for (const std::size_t hash_bytes : {SHA_DIGEST_LENGTH, SHA256_DIGEST_LENGTH}) {
    const auto extensions = walk(index, hash_bytes, [](const Entry&) {});
    if (!extensions || !is_whole(*extensions)) continue;
    walk(index, hash_bytes, visit);
    return hash_bytes;
  }
  return 0;
}

std::string checksum(std::string_view body, std::size_t hash_bytes) {
  if (hash_bytes == SHA256_DIGEST_LENGTH) return from_hex(sha256(body)).value_or("");
  std::string digest(hash_bytes, '\0');
  SHA_CTX context;
  SHA1_Init(&context);
  SHA1_Update(&context, body.data(), body.size());
  SHA1_Final(reinterpret_cast<unsigned char*>(digest.data()), &context);
  return digest;
}

}  // namespace

std::set<std::string, std::less<>> assumed_unchanged(std::string_view index) {
  std::set<std::string, std::less<>> paths;
  for_each_entry(index, [&](const Entry& entry) {
    if ((entry.flags & assume_valid_flag) != 0) paths.emplace(entry.path);
  });
  return paths;
}

bool assume_unchanged(std::string& index, const PathTest& test) {
  bool changed = false;
  const std::size_t hash_bytes = for_each_entry(index, [&](const Entry& entry) {
    if (test(entry.path) == ((entry.flags & assume_valid_flag) != 0)) return;
    index[entry.flags_at] = static_cast<char>((entry.flags ^ assume_valid_flag) >> 8);
    changed = true;
  });
  if (!changed) return false;
  index.resize(index.size() - hash_bytes);
  index += checksum(index, hash_bytes);
  return true;
}

std::string staged_digest(std::string_view index) {
  Sha256 hash;
  const std::size_t hash_bytes = for_each_entry(index, [&](const Entry& entry) {
    hash.update(index.substr(entry.start + mode_offset, 4));
    hash.update(index.substr(entry.start + object_offset, entry.flags_at - entry.start - object_offset));
    hash.update(std::string(1, static_cast<char>((entry.flags & (stage_mask | extended_flag)) >> 8)));
    if ((entry.flags & extended_flag) != 0) hash.update(index.substr(entry.flags_at + 2, 2));
    hash.update(entry.path);
    hash.update(std::string_view("\0", 1));
  });
  return hash_bytes == 0 ? sha256(index) : hash.finish();
}

}  // namespace mayfly::workspace
