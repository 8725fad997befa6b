#include "writeback/folder_changes.h"

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "workspace/git/config.h"
#include "writeback/git/guard.h"

namespace mayfly::writeback {
namespace {

class FolderReader {
 public:
  FolderReader(const Job& job, const PackedMount& packed, const Received& received)
      : job_(job),
        packed_(packed),
        received_(received),
        source_(packed.manifest),
        git_(packed.mount, packed.root.get(), source_, received) {}

  Changes run() {
    for (const auto& [path, arrival] : received_.present) add_entry(path, arrival);
    const std::string text = decode_text_file(job_.from_folder->deletions);
    const auto lines = split_lines(text);
    const std::set<std::string_view> deleted(lines.begin(), lines.end());
    if (deleted.empty()) return std::move(changes_);
    for (const auto& [path, node] : source_.tree()) {
      const std::string line = printable(packed_.mount.guest_path(path));
      if ((!deleted.contains(line) && !deleted.contains(line + "/")) || received_.present.contains(path))
        continue;
      // No file has an empty hash, so without a known version this is a conflict.
      changes_[path].before = version_before(path).value_or(Node{.kind = node.kind});
    }
    return std::move(changes_);
  }

 private:
  void add_entry(const std::string& path, const Arrival& arrival) {
    const Node* now = source_.find(path);
    if (now != nullptr && now->same_but_for_time(arrival.node)) return;
    // A folder that no change made is there only to hold others, and its mode means nothing.
    if (now != nullptr && now->is_directory() && arrival.node.is_directory() &&
        !job_.progress.nodes.contains(path))
      return;
    Change& change =
        changes_[path] = {.before = version_before(path), .after = arrival.node, .content = arrival.content};
    if (now != nullptr && !now->git_config.empty() && change.before)
      measure_config(path, *now, *change.before);
  }

  // Overwriting a ref could drop the host's commits, so git folders are always checked.
  std::optional<Node> version_before(const std::string& path) {
    if (job_.from_folder->overwrites && !git_.locate(path)) {
      const Node* now = source_.find(path);
      return now == nullptr ? std::nullopt : std::optional(*now);
    }
    const auto known = job_.progress.nodes.find(path);
    return known == job_.progress.nodes.end() ? std::nullopt : known->second;
  }

  // A folder has a git config in the host's form, so it is measured against the host's. If that has changed
  // since, settings are only added.
  void measure_config(const std::string& path, const Node& now, Node& before) const {
    const std::string hosts = read_beneath(packed_.root.get(), path, max_git_config_bytes).value_or("");
    before.git_config = before.sha256 == sha256(hosts) || before.sha256 == now.sha256 ? hosts : "";
  }

  const Job& job_;
  const PackedMount& packed_;
  const Received& received_;
  Baseline source_;
  GitGuard git_;
  Changes changes_;
};

}  // namespace

Changes changes_from_folder(const Job& job, const PackedMount& packed, const Received& received) {
  return FolderReader(job, packed, received).run();
}

}  // namespace mayfly::writeback
