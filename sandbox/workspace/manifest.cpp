#include "sandbox/workspace/manifest.h"

#include <sys/stat.h>

#include "base/sha256.h"
#include "base/wire.h"

namespace mayfly::workspace {
namespace {

constexpr std::string_view magic = "mayfly manifest 2\n";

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

std::string encode_manifest(const Manifest& manifest) { return std::string(magic) + wire::encode(manifest); }

Result<Manifest> decode_manifest(std::string_view bytes) {
  if (!bytes.starts_with(magic)) return fail("a cached manifest has an unknown format");
  auto manifest = wire::decode<Manifest>(bytes.substr(magic.size()));
  if (!manifest) return fail("a cached manifest is damaged");
  return manifest;
}

}  // namespace mayfly::workspace
