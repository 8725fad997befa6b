#include "sandbox/workspace/manifest.h"

#include <sys/stat.h>

#include <cstring>

#include "base/sha256.h"

namespace mayfly::workspace {
namespace {

constexpr std::string_view magic = "mayfly manifest 1\n";

// Numbers are in the machine's own order, and text has its length in front.
struct Encoder {
  template <typename T>
  void operator()(const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void operator()(const std::string& text) {
    (*this)(static_cast<std::uint32_t>(text.size()));
    bytes += text;
  }
  std::string bytes;
};

struct Decoder {
  template <typename T>
  void operator()(T& value) {
    if (const auto bytes = take(sizeof value); ok) std::memcpy(&value, bytes.data(), bytes.size());
  }
  void operator()(std::string& text) {
    std::uint32_t size = 0;
    (*this)(size);
    text = take(size);
  }
  std::string_view take(std::size_t count) {
    ok = ok && count <= rest.size();
    const auto bytes = rest.substr(0, ok ? count : 0);
    rest.remove_prefix(bytes.size());
    return bytes;
  }
  std::string_view rest;
  bool ok = true;
};

template <typename Coder, typename Value>
void code(Coder& coder, Value& value) {
  if constexpr (std::is_same_v<std::remove_const_t<Value>, Node>) {
    coder(value.kind);
    coder(value.mode);
    coder(value.mtime);
    coder(value.size);
    coder(value.sha256);
    coder(value.target);
    coder(value.staged_digest);
    coder(value.git_config);
  } else {
    coder(value);
  }
}

template <typename Table>
void encode_table(Encoder& encoder, const Table& table) {
  encoder(table.size());
  for (const auto& [path, value] : table) {
    encoder(path);
    code(encoder, value);
  }
}

template <typename Table>
void decode_table(Decoder& decoder, Table& table) {
  std::size_t count = 0;
  for (decoder(count); count > 0 && decoder.ok; --count) {
    std::pair<std::string, typename Table::value_type::second_type> row;
    decoder(row.first);
    code(decoder, row.second);
    table.insert(table.end(), std::move(row));
  }
}

}  // namespace

Kind kind_of(mode_t mode) {
  if (S_ISDIR(mode)) return Kind::directory;
  if (S_ISLNK(mode)) return Kind::symlink;
  return S_ISREG(mode) ? Kind::file : Kind::special;
}

std::uint32_t safe_mode(Kind kind, std::uint32_t mode) {
  if (kind == Kind::symlink) return 0777;
  return mode & (kind == Kind::directory ? 01777 : 0777);
}

Node symlink_node(std::string target, timespec mtime) {
  Node node{
      .kind = Kind::symlink, .mode = 0777, .mtime = mtime, .size = target.size(), .sha256 = sha256(target)};
  node.target = std::move(target);
  return node;
}

std::string encode_manifest(const Manifest& manifest) {
  Encoder encoder{std::string(magic)};
  encode_table(encoder, manifest.nodes);
  encode_table(encoder, manifest.withheld);
  encode_table(encoder, manifest.checkouts);
  encode_table(encoder, manifest.protected_paths);
  return std::move(encoder.bytes);
}

Result<Manifest> decode_manifest(std::string_view bytes) {
  Decoder decoder{bytes};
  if (decoder.take(magic.size()) != magic) return fail("a cached manifest has an unknown format");
  Manifest manifest;
  decode_table(decoder, manifest.nodes);
  decode_table(decoder, manifest.withheld);
  decode_table(decoder, manifest.checkouts);
  decode_table(decoder, manifest.protected_paths);
  if (!decoder.ok || !decoder.rest.empty()) return fail("a cached manifest is damaged");
  return manifest;
}

}  // namespace mayfly::workspace
