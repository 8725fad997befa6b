#include "writeback/git/repository.h"

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "workspace/pack/credentials.h"
#include "writeback/git/files_out.h"
#include "writeback/git/history.h"
#include "writeback/git/merger.h"
#include "writeback/guards.h"

namespace mayfly::writeback {
namespace {

// Each edit of the host's config runs git once, so a guest could stall write-back with endless edits.
constexpr std::size_t max_config_edits = 512;
constexpr std::size_t max_guest_config_bytes = MiB;

std::string key_of(const GitSetting& setting) {
  return fmt::format("{}.{}{}{}", setting.section, setting.subsection, setting.subsection.empty() ? "" : ".",
                     setting.key);
}

// Empty unless the source has a plain folder of objects there.
std::string hosts_objects(const PackedMount& packed, std::string_view common) {
  const std::string path = join_path(common, "objects");
  const auto status = status_beneath(packed.root.get(), path);
  return status && S_ISDIR(status->st_mode) ? join_path(packed.mount.root(), path) : "";
}

class RepositoryGuard {
 public:
  RepositoryGuard(const GuardInputs& inputs, Staging& staging, Changes& all, RepositoryChanges& repository,
                  Deadline deadline, GuardFindings& findings)
      : in_(inputs),
        staging_(staging),
        all_(all),
        common_(repository.common),
        changes_(repository.changes),
        findings_(findings),
        files_(inputs, staging, findings),
        scratch_(staging, hosts_objects(inputs.packed, common_), deadline),
        is_new_(!on_host("HEAD")) {
    if (inputs.merging != nullptr && !is_new_)
      merger_.emplace(inputs, staging, all, repository, scratch_, findings);
  }

  Result<std::string> run() {
    // The config says how objects are named, so it goes first.
    GitConfig config = parse_git_config(host_text(in_common("config")));
    for (GitChange& one : changes_) {
      if (one.part != GitPart::config) continue;
      if (one.change.after) {
        TRY(check_config(one, config));
      } else {
        // The guest had its own form of this file, so the host's differs from it without any conflict.
        files_.base_on_host(one.path, one.change, host_text(one.path));
      }
    }
    if (git_value(config, "extensions", "objectformat") == "sha256") TRY(scratch_.use_sha256());
    history_.is_partial = is_partial_clone(config);
    TRY(guard_objects(in_, staging_, common_, changes_, scratch_));
    for (GitChange& one : changes_) {
      TRY(one.change.after ? check_file(one) : restore_secrets(one));
    }
    for (GitChange& one : changes_) {
      if (one.path == in_common("shallow") && one.change.goes_ahead()) TRY(check_shallow(one.change));
    }
    TRY(cut_history());
    if (!fault_.empty()) merger_.reset();
    if (merger_) history_.tips.merge(TRY(merger_->judge_refs()));
    for (GitChange& one : changes_) {
      if (one.part == GitPart::index && one.change.after) TRY(check_index(one));
    }
    if (!fault_.empty()) return fault_;
    if (std::string gap = TRY(check_history()); !gap.empty())
      return merger_ && merger_->ask_again_for_objects() ? "" : gap;
    if (merger_) TRY(merger_->rewrite_changes());
    return "";
  }

 private:
  // Returns what is missing, if anything is.
  Result<std::string> check_history() {
    if (history_.tips.empty() && history_.staged.empty()) return "";
    // Objects that the host borrows from elsewhere are out of reach here, and would all seem to be missing.
    const bool borrows =
        on_host("objects/info/alternates") || (!is_new_ && hosts_objects(in_.packed, common_).empty());
    history_.hosts_tips = read_tips(in_.packed.root.get(), common_);
    if (std::string gap = borrows ? "" : TRY(find_gap(scratch_, history_)); !gap.empty()) return gap;
    NewCommits commits = TRY(list_new_commits(scratch_, history_));
    if (!commits.is_complete && !is_new_) note("has more new commits than can be searched for guarded files");
    std::ranges::move(staged_, std::back_inserter(commits.files));
    warn_of_guarded_files(in_, all_, common_, commits.files, findings_);
    return "";
  }

  std::string in_common(std::string_view path) const { return join_path(common_, path); }
  bool on_host(std::string_view path) const {
    return status_beneath(in_.packed.root.get(), in_common(path)).has_value();
  }
  std::string host_text(std::string_view path) const {
    return files_.read_host(path, max_git_text_bytes).value_or("");
  }

  void note(std::string_view text) {
    findings_.notes.push_back(fmt::format("{} {}", in_.packed.mount.guest_path(common_), text));
  }

  void refuse(const GitChange& one, std::string_view why) {
    one.change.held = Reason::git_unsound;
    fault_ = fmt::format("{} {}", *path_under(one.path, common_), why);
  }

  // The guest's version of a file that is not among the changes, if the stream has it.
  std::string guest_text(const std::string& path, std::size_t limit) const {
    const auto sent = in_.received.present.find(path);
    if (sent == in_.received.present.end() || sent->second.content.empty())
      return files_.read_host(path, limit).value_or("");
    return read_beneath(staging_.folder(), sent->second.content, limit).value_or("");
  }

  // `shallow` lists the commits whose parents are missing by design. A guest that took one off the list
  // without fetching its history would leave the host's `git log` to fail there, so such a commit stays
  // listed.
  Result<> check_shallow(Change& change) {
    std::string sent = change.after ? TRY(files_.read(change, max_git_text_bytes)).value_or("") : "";
    const std::string hosts = host_text(in_common("shallow"));
    History dropped{.is_partial = history_.is_partial};
    for (const auto id : split_lines(hosts)) dropped.tips.emplace(id);
    for (const auto id : split_lines(sent)) dropped.tips.erase(std::string(id));
    if (dropped.tips.empty()) return {};
    TRY(scratch_.write("shallow", sent));
    if (TRY(find_gap(scratch_, dropped)).empty()) return {};
    if (!change.after) {
      change.held = Reason::git_other;
      return {};
    }
    if (!sent.empty() && !sent.ends_with('\n')) sent += '\n';
    for (const std::string& id : dropped.tips) sent += id + "\n";
    return files_.replace(change, sent);
  }

  // Tells the scratch repository where a shallow history ends.
  Result<> cut_history() {
    std::string shallow = host_text(in_common("shallow"));
    for (const GitChange& one : changes_) {
      if (one.path != in_common("shallow") || !one.change.goes_ahead()) continue;
      shallow = one.change.after ? TRY(files_.read(one.change, max_git_text_bytes)).value_or("") : "";
    }
    if (is_new_ && shallow.empty() && in_.baseline.from_guest(in_common("shallow")))
      shallow = guest_text(in_common("shallow"), max_git_text_bytes);
    return shallow.empty() ? Result<>() : scratch_.write("shallow", shallow);
  }

  Result<> check_config(GitChange& one, GitConfig& config) {
    Change& change = one.change;
    const auto text = TRY(files_.read(change, max_guest_config_bytes));
    if (in_.packed.filter.includes(one.path)) {
      config = parse_git_config(text.value_or(""));
      return {};
    }
    const auto hosts = files_.read_host(one.path, max_git_config_bytes);
    const GitConfig was = parse_git_config(change.before ? change.before->git_config : "");
    const ConfigEdit edit =
        returning_config(hosts ? &config : nullptr, was, parse_git_config(text.value_or("")));
    const std::size_t edits = edit.unset.size() + edit.added.size();
    std::optional<std::string> result;
    if (text && !hosts && is_new_) result = format_git_config(edit.added);
    if (text && hosts && edits > 0 && edits <= max_config_edits) result = TRY(edited(*hosts, edit));
    if (!result) {
      one.needless = text && edits == 0 && !edit.withholds;
      change.held = Reason::git_config;
      return {};
    }
    if (edit.withholds) files_.keep_original(one.path, change);
    if (hosts) files_.base_on_host(one.path, change, *hosts);
    for (const GitSetting& added : edit.added) {
      if (hosts && added.is("remote", "url"))
        note(fmt::format("has a new remote, {}: {}", added.subsection, added.value));
    }
    config = parse_git_config(*result);
    change.after->git_config = *text;
    TRY(files_.replace(change, *result));
    one.needless = change.before && change.before->sha256 == change.after->sha256 && !edit.withholds;
    return {};
  }

  // Git makes the edits, so that the rest of the file stays as its owner wrote it.
  Result<std::optional<std::string>> edited(std::string_view text, const ConfigEdit& edit) {
    TRY(scratch_.write("edited", text));
    for (const GitSetting& setting : edit.unset) {
      if (!TRY(scratch_.git({"config", "--file=edited", "--unset-all", key_of(setting)})).ok)
        return std::nullopt;
    }
    for (const GitSetting& setting : edit.added) {
      if (!TRY(scratch_.git({"config", "--file=edited", "--add", key_of(setting), setting.value})).ok)
        return std::nullopt;
    }
    return TRY(read_file(scratch_.path() + "/edited", 2 * max_git_config_bytes));
  }

  Result<> check_file(GitChange& one) {
    switch (one.part) {
      case GitPart::log: return restore_secrets(one);
      case GitPart::ref: return check_ref(one);
      case GitPart::packed_refs: return check_packed_refs(one);
      case GitPart::id_list:
      case GitPart::plan:
      case GitPart::strategy:
      case GitPart::strategy_options:
      case GitPart::sequencer_options:
      case GitPart::apply_options: return check_state(one);
      default: return {};
    }
  }

  Result<> check_state(GitChange& one) {
    const bool lists_ids = one.part == GitPart::id_list;
    const auto sent = TRY(files_.read(one.change, max_git_text_bytes));
    if (!lists_ids && in_.packed.filter.includes(one.path)) return {};
    const auto harmless = sent ? harmless_form(one.part, *sent, host_text(one.path)) : std::nullopt;
    if (!harmless) {
      one.change.held = lists_ids ? Reason::git_other : Reason::git_hook;
      return {};
    }
    if (lists_ids) return restore_secrets(one);
    // After an earlier write-back the host has the harmless form already.
    one.needless = one.change.before && one.change.before->sha256 == sha256(*harmless);
    if (*harmless != *sent && !one.needless) files_.keep_original(one.path, one.change);
    return files_.replace(one.change, *harmless);
  }

  Result<> check_ref(const GitChange& one) {
    const auto id = ref_target(TRY(files_.read(one.change, 8 * KiB)).value_or(""));
    if (!id) refuse(one, "is not a ref");
    if (id && !id->empty()) history_.tips.insert(*id);
    return {};
  }

  Result<> check_packed_refs(GitChange& one) {
    const auto text = TRY(files_.read(one.change, max_git_text_bytes));
    auto refs = text ? parse_packed_refs(*text) : std::nullopt;
    if (!refs) {
      refuse(one, "is damaged");
      return {};
    }
    const auto is_replacement = [](const auto& line) { return is_replacement_ref(line.first); };
    const PackedRefs hosts = parse_packed_refs(host_text(one.path)).value_or(PackedRefs());
    const auto sent = refs->lines;
    if (!in_.packed.filter.includes(in_common("refs/replace"))) {
      std::erase_if(refs->lines, is_replacement);
      std::ranges::copy_if(hosts.lines, std::inserter(refs->lines, refs->lines.end()), is_replacement);
    }
    const std::string formatted = refs->format();
    one.needless = one.change.before && one.change.before->sha256 == sha256(formatted);
    if (refs->lines != sent && !one.needless) files_.keep_original(one.path, one.change);
    const ObjectIds known = hosts.ids();
    std::ranges::set_difference(refs->ids(), known, std::inserter(history_.tips, history_.tips.end()));
    return files_.replace(one.change, formatted);
  }

  // The guest got this log without the secrets in its URLs. The host's own lines stay as they were.
  Result<> restore_secrets(GitChange& one) {
    Change& change = one.change;
    if (!change.before || !in_.packed.manifest.withheld.contains(one.path) || one.part == GitPart::config)
      return {};
    const std::string hosts = host_text(one.path);
    const std::string given = log_without_secrets(hosts);
    if (change.before->sha256 != sha256(given) && change.before->sha256 != sha256(hosts)) return {};
    files_.base_on_host(one.path, change, hosts);
    if (!change.after) return {};
    const auto sent = TRY(files_.read(change, max_git_text_bytes));
    if (sent && sent->starts_with(given)) TRY(files_.replace(change, hosts + sent->substr(given.size())));
    one.needless = change.before->sha256 == change.after->sha256;
    return {};
  }

  Result<> check_index(GitChange& one) {
    Change& change = one.change;
    const std::string_view git_dir = folder_of(one.path);
    const auto sent = TRY(files_.read(change, max_git_index_bytes));
    auto guests = parse_git_index(sent.value_or(""), [&](const std::string& name) {
      return guest_text(join_path(git_dir, name), max_git_index_bytes);
    });
    if (guests) change.after->staged_digest = digest_of(*guests);
    one.needless = guests && change.before && change.before->staged_digest == change.after->staged_digest;
    if (one.needless) return {};

    if (merger_) merger_->watch_index(one.path);
    const HostIndex host = read_host_index(one);
    const bool fits = guests && guests->hash_bytes == scratch_.hash_bytes();
    if (fits && merger_) guests = TRY(merger_->merge_index(one, *std::move(guests), host.index));
    const auto result = fits ? index_for_host(*std::move(guests), host) : std::nullopt;
    if (!result) {
      refuse(one, "is damaged or sparse, or has a path that git forbids");
      return {};
    }
    for (const IndexEntry& entry : result->entries) {
      const IndexEntry* known = host.index.find(entry.path, entry.stage);
      if ((known != nullptr && known->stages_the_same(entry)) || entry.is_submodule() || entry.intent_to_add)
        continue;
      history_.staged.insert(to_hex(entry.id));
      const bool was_out_of_sight = known == nullptr && entry.skip_worktree;
      if (!was_out_of_sight) staged_.push_back({"index", entry.path, S_ISLNK(entry.mode)});
    }
    return files_.replace(change, format_git_index(*result));
  }

  HostIndex read_host_index(const GitChange& one) const {
    const std::string_view git_dir = folder_of(one.path);
    const std::string bytes = files_.read_host(one.path, max_git_index_bytes).value_or("");
    auto index = parse_git_index(bytes, [&](const std::string& name) {
      return files_.read_host(join_path(git_dir, name), max_git_index_bytes).value_or("");
    });
    const auto status = status_beneath(in_.packed.root.get(), one.path);
    if (!index || !status) return {};
    // The conflict check reads only the file `index`, without a split index's shared part. So if the whole is
    // unchanged, `before` gets the digest that the check will compute from that one file.
    auto& before = one.change.before;
    if (index->was_split && before && before->staged_digest == digest_of(*index))
      before->staged_digest = staged_digest(bytes);
    const bool is_sparse = !host_text(join_path(git_dir, "info/sparse-checkout")).empty() &&
                           std::ranges::any_of(index->entries, &IndexEntry::skip_worktree);
    return {*std::move(index), status->st_mtime, is_sparse};
  }

  const GuardInputs& in_;
  Staging& staging_;
  Changes& all_;
  const std::string& common_;
  std::vector<GitChange>& changes_;
  GuardFindings& findings_;
  Restager files_;
  ScratchRepository scratch_;
  bool is_new_;
  std::optional<RepositoryMerger> merger_;
  History history_;
  std::vector<CommittedFile> staged_;
  std::string fault_;
};

}  // namespace

Result<std::string> guard_repository(const GuardInputs& inputs, Staging& staging, Changes& all,
                                     RepositoryChanges& repository, Deadline deadline,
                                     GuardFindings& findings) {
  return RepositoryGuard(inputs, staging, all, repository, deadline, findings).run();
}

}  // namespace mayfly::writeback
