#include "writeback/git/objects.h"

#include <zlib.h>

#include <array>
#include <memory>

#include "lib/base/files.h"
#include "lib/git/hash.h"
#include "lib/store/blob_folder.h"
#include "workspace/content.h"

namespace mayfly::writeback {
namespace {

// "TYPE SIZE\0", where the size counts what follows.
bool has_true_header(std::string_view start, std::uint64_t total) {
  const auto type = start.substr(0, start.find(' '));
  const auto end = start.find('\0');
  return among(type, "blob tree commit tag") && end != std::string_view::npos &&
         start.substr(0, end) == fmt::format("{} {}", type, total - end - 1);
}

// Empty unless the file is one zlib stream of an object. Git has no command that checks single loose objects.
Result<std::string> id_of_loose_object(int file, std::size_t hash_bytes, Deadline deadline) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) return fail("cannot start zlib");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  std::array<char, 32 * KiB> in;
  std::array<char, 32 * KiB> out;
  GitHash hash(hash_bytes);
  std::string start;
  for (int state = Z_OK; state != Z_STREAM_END;) {
    // A guest's few bytes can inflate a thousandfold.
    if (Clock::now() > deadline) return fail("its objects take too long to check");
    if (stream.avail_in == 0) {
      stream.avail_in = static_cast<uInt>(TRY(read_some(file, in)));
      stream.next_in = reinterpret_cast<Bytef*>(in.data());
    }
    stream.avail_out = out.size();
    stream.next_out = reinterpret_cast<Bytef*>(out.data());
    state = inflate(&stream, Z_NO_FLUSH);
    if (state != Z_OK && state != Z_STREAM_END) return "";
    const std::string_view bytes(out.data(), out.size() - stream.avail_out);
    hash.update(bytes);
    if (start.size() < 32) start += bytes.substr(0, 32);
  }
  const bool has_more = stream.avail_in > 0 || TRY(read_some(file, in)) > 0;
  return has_more || !has_true_header(start, stream.total_out) ? "" : hash.finish();
}

bool is_object(GitPart part) {
  return part == GitPart::loose_object || part == GitPart::pack || part == GitPart::pack_index ||
         part == GitPart::promisor_mark || part == GitPart::lfs_object;
}

std::string with_ending(std::string_view path, const char* ending) {
  return std::string(path.substr(0, path.rfind('.'))) + ending;
}

class ObjectGuard {
 public:
  ObjectGuard(const GuardInputs& inputs, const Staging& staging, std::string_view common,
              ScratchRepository& scratch)
      : in_(inputs), staging_(staging), common_(common), scratch_(scratch) {}

  Result<> run(std::vector<GitChange>& changes) {
    for (GitChange& one : changes) {
      if (!is_object(one.part) || !one.change.after) continue;
      // Git trusts an object that it has and never fetches it again, so a replacement would last.
      if (one.change.before) {
        one.change.held = Reason::git_object;
      } else if (on_host(one.path)) {
        one.needless = true;
      } else {
        fresh_.emplace(one.path, &one);
      }
    }
    TRY(link_reviewed());
    for (const auto& [path, one] : fresh_) TRY(check_one(*one));
    for (const auto& [path, one] : fresh_) {
      if (one->part != GitPart::pack_index && one->part != GitPart::promisor_mark) continue;
      const std::string pack = with_ending(path, ".pack");
      const auto with_pack = fresh_.find(pack);
      if (with_pack != fresh_.end()) {
        one->change.held = with_pack->second->change.held;
      } else if (one->part == GitPart::pack_index || !in_.baseline.from_guest(pack)) {
        one->change.held = Reason::git_object;
      }
      if (one->part == GitPart::promisor_mark && one->change.goes_ahead())
        TRY(scratch_.write(inside(path), ""));
    }
    return {};
  }

 private:
  bool on_host(std::string_view path) const {
    return status_beneath(in_.packed.root.get(), path).has_value();
  }
  std::string inside(std::string_view path) const { return std::string(*path_under(path, common_)); }

  // With --changes-to, the objects that an earlier write-back checked are not in the source.
  Result<> link_reviewed() {
    const std::string prefix = join_path(common_, "objects/");
    const auto& present = in_.received.present;
    for (auto it = present.lower_bound(prefix); it != present.end() && it->first.starts_with(prefix); ++it) {
      const auto& [path, arrival] = *it;
      if (arrival.content.empty() || !in_.baseline.from_guest(path) || on_host(path)) continue;
      if (in_.baseline.find(path)->sha256 == arrival.node.sha256 &&
          is_object(classify_git_file(inside(path)).part))
        TRY(scratch_.link(inside(path), arrival.content));
    }
    return {};
  }

  Result<> check_one(const GitChange& one) {
    Change& change = one.change;
    if (one.part == GitPart::pack) return check_pack(one);
    if (one.part == GitPart::lfs_object && change.after->sha256 != name_of(one.path))
      change.held = Reason::git_object;
    if (one.part != GitPart::loose_object) return {};
    const Fd file = TRY(open_beneath(staging_.folder(), change.content, O_RDONLY));
    const std::string id = TRY(id_of_loose_object(file.get(), scratch_.hash_bytes(), scratch_.deadline()));
    // The content must hash to the file's name, or a guest could plant its own under another object's id.
    if (id == std::string(name_of(folder_of(one.path))).append(name_of(one.path)))
      return scratch_.link(inside(one.path), change.content);
    change.held = Reason::git_object;
    return {};
  }

  // A pack's index says which id each object has, so a forged one could pass off any content under a trusted
  // id. The guest's must equal the one that the host's git works out.
  Result<> check_pack(const GitChange& one) {
    const auto index = fresh_.find(with_ending(one.path, ".idx"));
    // Git writes the index last, so this pack is not finished.
    one.change.held = Reason::git_housekeeping;
    if (index == fresh_.end()) return {};
    one.change.held = Reason::git_object;
    TRY(scratch_.link("new.pack", one.change.content));
    TRY(remove_tree(scratch_.path() + "/new.idx"));
    if (!TRY(scratch_.git({"index-pack", "new.pack"})).ok) return {};
    const Fd hosts_index = TRY(open_file(scratch_.path() + "/new.idx", O_RDONLY));
    if (TRY(hash_content(hosts_index.get())) != index->second->change.after->sha256) return {};
    one.change.held = Reason::none;
    TRY(scratch_.link(inside(one.path), one.change.content));
    return scratch_.link(inside(index->first), index->second->change.content);
  }

  const GuardInputs& in_;
  const Staging& staging_;
  std::string_view common_;
  ScratchRepository& scratch_;
  std::map<std::string_view, GitChange*> fresh_;
};

}  // namespace

Result<> guard_objects(const GuardInputs& inputs, const Staging& staging, std::string_view common,
                       std::vector<GitChange>& changes, ScratchRepository& scratch) {
  return ObjectGuard(inputs, staging, common, scratch).run(changes);
}

}  // namespace mayfly::writeback
