#include "workspace/manifest.h"

#include <sys/stat.h>

#include "lib/base/sha256.h"

namespace mayfly::workspace {
namespace {

constexpr std::string_view magic = "mayfly manifest 2\n";

// Room is reserved ahead, since growing a large mount's manifest takes as long as filling it.
constexpr std::size_t least_node_bytes = 72;
constexpr std::size_t roomy_node_bytes = 320;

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
  wire::Encoder<> encoder{std::string(magic)};
  encoder.bytes.reserve(manifest.nodes.size() * roomy_node_bytes);
  encoder(manifest);
  return std::move(encoder.bytes);
}

Result<Manifest> decode_manifest(std::string_view bytes) {
  if (!bytes.starts_with(magic)) return fail("a cached manifest has an unknown format");
  Manifest manifest;
  manifest.nodes.reserve(bytes.size() / least_node_bytes);
  wire::Decoder decoder(bytes.substr(magic.size()));
  decoder(manifest);
  if (!decoder.read_exactly()) return fail("a cached manifest is damaged");
  return manifest;
}

}  // namespace mayfly::workspace
