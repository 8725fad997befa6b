// The read-only job that works out, from a guest's changes and a source that was packed anew, the update for
// the guest.

#include "lib/base/sha256.h"
#include "lib/git/index.h"
#include "workspace/git/config.h"
#include "writeback/bases.h"
#include "writeback/link_guard.h"
#include "writeback/read_only_jobs.h"
#include "writeback/receiver.h"
#include "writeback/refresh_plan.h"
#include "writeback/update_writer.h"

namespace mayfly::writeback {
namespace {

using agent::Expectation;

void erase_beneath(Tree& tree, const std::string& folder) {
  tree.erase(tree.lower_bound(folder + "/"), tree.lower_bound(folder + "0"));  // '0' follows '/'
}

class Refresher {
 public:
  Refresher(const JobInputs& inputs, const Received& received, const Manifest& fresh)
      : in_(inputs),
        received_(received),
        disk_(inputs.packed.manifest),
        agreed_(inputs.packed.manifest, inputs.job.progress),
        fresh_(fresh),
        host_(fresh),
        guest_(disk_.tree()) {}

  Result<JobReport> run() {
    learn_guests_tree();
    std::optional<Tree> shared = agreed_but_for_ignored();
    if (in_.job.only) {
      shared = keep_to_scope(shared ? *shared : agreed_.tree());
      guest_ = keep_to_scope(guest_);
    }
    RefreshTrees trees{shared ? *shared : agreed_.tree(), host_.tree(), guest_, {}, in_.job.resets_git};
    for (const auto& [path, why] : received_.refused) trees.unknown.insert(path);
    for (const auto& [path, is_folder] : received_.left_out) trees.unknown.insert(path);
    trees.merges = in_.job.merging && !trees.resets_git;
    trees.brought = &in_.job.progress.brought;
    for (const auto& [path, why] : fresh_.withheld) trees.withheld.push_back(path);
    RefreshPlan plan = plan_refresh(trees);
    changes_ = std::move(plan.changes);
    std::erase_if(changes_, [&](const auto& entry) { return is_for_later(entry.first, entry.second); });
    for (const auto& [path, node] : host_.tree()) {
      const auto holds_it = [&, &path = path](const auto& folder) {
        return path_under(path, folder).has_value();
      };
      if (!node.git_config.empty() && guest_.contains(path) && std::ranges::none_of(plan.busy, holds_it))
        merge_config(path, node);
    }
    stamp_files();
    TRY(write_update());
    if (in_.job.mount.writable) keep_bases();
    return JobReport{.changes = std::move(changes_), .has_deferred = plan.has_deferred};
  }

 private:
  Tree keep_to_scope(const Tree& tree) const {
    Tree part;
    for (const auto& entry : tree) {
      if (is_covered_or_above(*in_.job.only, entry.first)) part.insert(part.end(), entry);
    }
    return part;
  }

  // A folder above the chosen paths may be made, but not changed, since what else it holds is not known.
  bool is_for_later(const std::string& path, const Change& change) const {
    const Job& job = in_.job;
    return (job.in_use && job.in_use->contains(path) && !change.git_dir) ||
           (job.only && !is_covered(*job.only, path) && change.before);
  }

  // Empty if the guest sent no content, because it has that of the disk.
  std::optional<std::string> sent_text(const std::string& path, std::size_t limit) const {
    const auto sent = received_.present.find(path);
    if (sent == received_.present.end() || received_.moved.contains(path)) return std::nullopt;
    return read_beneath(in_.staging.folder(), sent->second.content, limit).value_or("");
  }

  void learn_guests_tree() {
    for (const auto& path : received_.removed) {
      guest_.erase(path);
      erase_beneath(guest_, path);
    }
    // Only that these are there is known, which keeps anything else from taking their place.
    for (const auto& [path, is_folder] : received_.left_out)
      guest_.try_emplace(path, Node{.kind = is_folder ? Kind::directory : Kind::special});
    const LinkGuard links(in_.packed, agreed_, received_);
    for (const auto& [path, arrival] : received_.present) {
      if (!arrival.node.is_directory()) erase_beneath(guest_, path);
      Node& node = guest_[path] = arrival.node;
      const Node* agreed = agreed_.find(path);
      // Write-back has made such a link relative.
      if (node.kind == Kind::symlink && agreed != nullptr &&
          agreed->target == links.host_target(path, node.target))
        node.sha256 = agreed->sha256;
      if (node.kind == Kind::file && name_of(path) == "index")
        node.staged_digest = digest_of_index(path, node);
    }
  }

  // What has come to be ignored is now each side's own, so that the packing lacks it is no removal. Empty if
  // there is no such path.
  std::optional<Tree> agreed_but_for_ignored() const {
    std::optional<Tree> tree;
    const auto forget = [&](const std::string& path) {
      if (agreed_.find(path) == nullptr || host_.find(path) != nullptr) return;
      if (!tree) tree = agreed_.tree();
      tree->erase(path);
      erase_beneath(*tree, path);
    };
    for (const auto& [path, is_folder] : received_.left_out) forget(path);
    for (const auto& [path, why] : fresh_.withheld) {
      if (why.reason == Reason::ignored) forget(path);
    }
    return tree;
  }

  // Empty unless the host has, or had, a git index there.
  std::string digest_of_index(const std::string& path, const Node& node) const {
    bool is_index = false;
    for (const Baseline* tree : {&agreed_, &host_, &disk_}) {
      const Node* known = tree->find(path);
      if (known == nullptr || known->staged_digest.empty()) continue;
      if (known->sha256 == node.sha256) return known->staged_digest;
      is_index = true;
    }
    if (!is_index) return "";
    const auto index =
        parse_git_index(sent_text(path, max_git_index_bytes).value_or(""), [&](const std::string& name) {
          return sent_text(join_path(folder_of(path), name), max_git_index_bytes).value_or("");
        });
    return index ? digest_of(*index) : "";
  }

  // A task's own settings, such as a name to commit under, never reach the host. So they are carried over.
  void merge_config(const std::string& path, const Node& host) {
    const auto brought = in_.job.progress.brought.find(path);
    const Node* on_disk = disk_.find(path);
    const std::string first = on_disk == nullptr ? "" : on_disk->git_config;
    const std::string given =
        brought == in_.job.progress.brought.end() ? first : brought->second.value_or(Node()).git_config;
    const Node& guest = guest_.at(path);
    if (given == host.git_config || guest.kind != Kind::file) return;
    const std::string& text = texts_[path] =
        merge_git_config(given, sent_text(path, max_git_config_bytes).value_or(first), host.git_config);
    Change& change = changes_[path] = {.before = guest, .after = host};
    change.after->size = text.size();
    change.after->sha256 = sha256(text);
  }

  // With the host's time, a file could seem older than what the task has built from its earlier version.
  void stamp_files() {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    for (auto& [path, change] : changes_) {
      if (change.after && !change.incidental && !change.git_dir) change.after->mtime = now;
    }
  }

  void keep_bases() {
    rootfs::ErofsReader disk(in_.packed.disk.get());
    note_bases(changes_, [&](const std::string& path, const Change& /*change*/) {
      return read_from_disk(disk, in_.job.mount.single_file ? single_file_name : path, max_bases_bytes);
    });
  }

  Expectation expect(const std::optional<Node>& node) const {
    if (!node) return {Expectation::Is::nothing};
    const auto leaf = in_.job.in_use ? Expectation::Is::closed_leaf : Expectation::Is::leaf;
    return {node->is_directory() ? Expectation::Is::folder : leaf, node->size, node->mtime};
  }

  static bool needs_removal(const Change& change) {
    return change.before && (!change.after || change.before->is_directory() != change.after->is_directory());
  }

  // Objects come before the refs that name them, and a loose ref goes only once packed-refs has come.
  Result<> write_update() const {
    UpdateWriter update(in_.packed.disk.get(), in_.output);
    std::vector<const Changes::value_type*> sent;
    for (const auto& entry : changes_) {
      if (is_delivered(entry.second)) sent.push_back(&entry);
    }
    const auto remove_all = [&](bool in_the_way) -> Result<> {
      for (auto it = sent.rbegin(); it != sent.rend(); ++it) {
        const auto& [path, change] = **it;
        if (needs_removal(change) && is_in_the_way(path) == in_the_way)
          TRY(update.remove(path, expect(change.before)));
      }
      return {};
    };
    TRY(remove_all(true));
    for (const bool early : {true, false}) {
      for (const auto* entry : sent) {
        const auto& [path, change] = *entry;
        if (!change.after || early != (change.after->is_directory() || is_git_object(path, change))) continue;
        const auto text = texts_.find(path);
        TRY(update.put(in_.job.mount.single_file ? single_file_name : path, *change.after,
                       needs_removal(change) ? Expectation() : expect(change.before),
                       text == texts_.end() ? nullptr : &text->second));
      }
    }
    TRY(remove_all(false));
    return update.finish();
  }

  // Whether it, or a folder above it, gives way to something else.
  bool is_in_the_way(std::string_view path) const {
    for (; !path.empty(); path = folder_of(path)) {
      const auto change = changes_.find(path);
      if (change != changes_.end() && change->second.after && needs_removal(change->second)) return true;
    }
    return false;
  }

  const JobInputs& in_;
  const Received& received_;
  Baseline disk_;
  Baseline agreed_;
  const Manifest& fresh_;
  Baseline host_;
  Tree guest_;
  Changes changes_;
  std::map<std::string, std::string> texts_;  // content that is not the disk's
};

}  // namespace

Result<JobReport> make_refresh(const JobInputs& inputs) {
  const Job& job = inputs.job;
  const Received received = receive_changes(inputs.stream, after(Duration(job.stream_milliseconds)),
                                            inputs.packed, inputs.staging, job.progress.nodes);
  TRY(received.status);
  // A file that neither side has touched plays no part, so it is in none of the trees.
  Manifest& on_disk = inputs.packed.manifest;
  const std::size_t skeleton_size = on_disk.nodes.size();
  load_touched_files(inputs.packed, received, job.progress);
  Manifest fresh = TRY(decode_manifest(job.fresh_manifest));
  if (job.outdated) {
    std::ranges::copy_if(std::span(on_disk.nodes).subspan(skeleton_size), std::back_inserter(fresh.nodes),
                         [&](const auto& file) { return !job.outdated->contains(file.first); });
    for (const auto& path : *job.outdated) inputs.packed.other_files.add_to(on_disk, path, false);
  }
  for (const auto& path : job.only.value_or(std::set<std::string>()))
    inputs.packed.other_files.add_to(on_disk, path, true);
  return Refresher(inputs, received, fresh).run();
}

}  // namespace mayfly::writeback
