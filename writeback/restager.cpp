#include "writeback/restager.h"

#include <unistd.h>

#include "lib/base/sha256.h"

namespace mayfly::writeback {

Result<std::optional<std::string>> Restager::read(const Change& change, std::size_t limit) const {
  if (change.after->size > limit) return std::nullopt;
  // Each name of a hard-linked file counts in full against the disk limit. Links cost nothing to send, so a
  // guest could otherwise have one large file read and rewritten without bound.
  if (in_.received.linked.contains(change.content)) TRY(staging_.allowance().count_bytes(change.after->size));
  return TRY(read_beneath(staging_.folder(), change.content, limit));
}

std::optional<std::string> Restager::read_host(std::string_view path, std::size_t limit) const {
  auto content = read_beneath(in_.packed.root.get(), path, limit);
  return content ? std::optional(*std::move(content)) : std::nullopt;
}

Result<> Restager::replace(Change& change, std::string_view content) const {
  std::string hash = sha256(content);
  if (hash == change.after->sha256) return {};
  if (content.size() > change.after->size)
    TRY(staging_.allowance().count_bytes(content.size() - change.after->size));
  auto [name, file] = TRY(staging_.add());
  TRY(write_all(file.get(), content));
  TRY(check(::close(file.release()), "{}: cannot write", staging_.path()));
  change.content = name;
  change.after->size = content.size();
  change.after->sha256 = std::move(hash);
  return {};
}

void Restager::keep_original(const std::string& path, Change& change) const {
  Change& original = findings_.originals[path] = change;
  original.held = Reason::git_config;
  change.made_plain = true;
}

void Restager::base_on_host(const std::string& path, Change& change, std::string_view content) const {
  const auto status = status_beneath(in_.packed.root.get(), path);
  if (!status) return;
  change.before = Node{Kind::file, safe_mode(Kind::file, status->st_mode), status->st_mtim, content.size(),
                       sha256(content)};
  if (change.after) change.after->mode = change.before->mode;
}

}  // namespace mayfly::writeback
