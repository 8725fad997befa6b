#include "writeback/git/merger.h"

#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "workspace/file_log.h"
#include "writeback/git/merge_index.h"

namespace mayfly::writeback {
namespace {

constexpr std::string_view symbolic_prefix = "ref: ";
constexpr std::size_t max_notes = 8;

std::string_view checkout_of(std::string_view name) {
  constexpr std::string_view linked = "worktrees/";
  return name.substr(0, name.starts_with(linked) ? name.find('/', linked.size()) : 0);
}

std::string_view inside_checkout(std::string_view name) { return *path_under(name, checkout_of(name)); }

std::string_view top_of(std::string_view name) {
  const std::string_view inside = inside_checkout(name);
  return inside.substr(0, inside.find('/'));
}

bool is_ref(std::string_view name) {
  return inside_checkout(name) == "HEAD" || inside_checkout(name).starts_with("refs/");
}

}  // namespace

RepositoryMerger::RepositoryMerger(const GuardInputs& inputs, Staging& staging, Changes& all,
                                   RepositoryChanges& repository, ScratchRepository& scratch,
                                   GuardFindings& findings)
    : in_(inputs),
      staging_(staging),
      all_(all),
      repository_(repository),
      scratch_(scratch),
      findings_(findings),
      edits_(inputs, staging, all, repository, findings),
      bases_(inputs.packed, inputs.merging->bases) {}

std::string RepositoryMerger::name_at(std::string_view path) const {
  return std::string(*path_under(path, repository_.common));
}

bool RepositoryMerger::is_loose_ref(const GitChange& one) const {
  return is_ref(name_at(one.path)) && (is_file(one.change.before) || is_file(one.change.after));
}

// Empty if that side has no such file.
std::string RepositoryMerger::read(Side side, const std::string& path) {
  const auto or_conflict = [&](const auto& content) {
    is_in_conflict_ |= !content;
    return content.value_or("");
  };
  if (side == Side::host) {
    if (!edits_.watch(path) || S_ISDIR(edits_.watch(path)->st_mode)) return "";
    return or_conflict(read_beneath(in_.packed.root.get(), path, max_git_text_bytes));
  }
  if (const auto found = all_.find(path); side == Side::guest && found != all_.end()) {
    const Change& change = found->second;
    if (change.goes_ahead() && !is_file(change.after)) return "";
    if (change.goes_ahead())
      return or_conflict(read_beneath(staging_.folder(), change.content, max_git_text_bytes));
  }
  const Node* agreed = in_.baseline.find(path);
  return agreed == nullptr || agreed->kind != Kind::file ? "" : or_conflict(bases_.read(path, *agreed));
}

const PackedRefs& RepositoryMerger::packed_refs(Side side) {
  if (const auto known = packed_refs_.find(side); known != packed_refs_.end()) return known->second;
  auto refs = parse_packed_refs(read(side, in_common("packed-refs")));
  is_in_conflict_ |= !refs;
  return packed_refs_[side] = std::move(refs).value_or(PackedRefs());
}

std::string RepositoryMerger::packed_value(Side side, const std::string& name) {
  const auto& lines = packed_refs(side).lines;
  const auto line = lines.find(name);
  return line == lines.end() ? "" : line->second.substr(0, line->second.find(' '));
}

std::string RepositoryMerger::value_of(Side side, const std::string& name) {
  const std::string loose = read(side, in_common(name));
  return loose.empty() ? packed_value(side, name) : std::string(trim(loose));
}

// The name of the ref that has the checkout's commit: a branch, or a HEAD that is detached.
std::string RepositoryMerger::checked_out(Side side, std::string_view checkout) {
  const std::string head = join_path(checkout, "HEAD"), value = value_of(side, head);
  const std::string branch = value.starts_with(symbolic_prefix) ? value.substr(symbolic_prefix.size()) : "";
  return is_ref_name(branch) ? branch : head;
}

RefVerdict RepositoryMerger::verdict_on(const std::string& name) const {
  const auto found = verdicts_.find(name);
  return found == verdicts_.end() ? RefVerdict() : found->second;
}

RefVerdict::Is RepositoryMerger::verdict_on_checkout(std::string_view checkout) {
  if (verdicts_.empty()) return Is::untouched;
  return std::max({verdict_on(join_path(checkout, "HEAD")).is,
                   verdict_on(checked_out(Side::host, checkout)).is,
                   verdict_on(checked_out(Side::guest, checkout)).is});
}

Result<ObjectIds> RepositoryMerger::judge_refs() {
  std::set<std::string> names;
  for (const GitChange& one : repository_.changes) {
    if (!one.change.goes_ahead()) continue;
    if (is_loose_ref(one)) names.insert(name_at(one.path));
    if (one.part != GitPart::packed_refs) continue;
    std::vector<std::pair<std::string, std::string>> differing;
    std::ranges::set_symmetric_difference(packed_refs(Side::base).lines, packed_refs(Side::guest).lines,
                                          std::back_inserter(differing));
    for (const auto& [name, line] : differing) names.insert(name);
  }
  ObjectIds tips;
  for (const std::string& name : names) {
    const RefVersions ref{value_of(Side::base, name), value_of(Side::host, name),
                          value_of(Side::guest, name)};
    const bool has_come_back =
        ref.guest == value_of(Side::host, name_for_diverged(in_.merging->sandbox, name));
    const RefVerdict verdict = TRY(judge_ref(scratch_, ref, has_come_back));
    if (verdict.is == Is::untouched) continue;
    verdicts_[name] = verdict;
    guests_values_[name] = ref.guest;
    if (is_object_id(ref.guest) && verdict.is != Is::overtaken) tips.insert(ref.guest);
  }
  // HEAD makes sense only with its branch and its index.
  for (auto& [name, verdict] : verdicts_) {
    if (inside_checkout(name) == "HEAD" && verdict_on_checkout(checkout_of(name)) == Is::diverged)
      verdict.is = Is::diverged;
  }
  return tips;
}

// What each side has staged is measured from the commit that both have, if the two have just come together.
// So it is, too, for an index that was too large for the record.
Result<std::optional<GitIndex>> RepositoryMerger::find_index_base(const std::string& path,
                                                                  const std::string& shared) {
  if (!shared.empty()) return index_of_commit(scratch_, shared);
  const Node* agreed = in_.baseline.find(path);
  if (agreed == nullptr) return GitIndex();
  if (auto index = parse_git_index(bases_.read(path, *agreed).value_or(""))) return index;
  const std::string commit = value_of(Side::base, checked_out(Side::base, checkout_of(name_at(path))));
  return is_object_id(commit) ? index_of_commit(scratch_, commit) : std::nullopt;
}

Result<GitIndex> RepositoryMerger::merge_index(const GitChange& one, GitIndex guests, const GitIndex& hosts) {
  const std::string checkout(checkout_of(name_at(one.path)));
  const Is verdict = verdict_on_checkout(checkout);
  one.change.in_guest = one.change.after;
  if (verdict == Is::diverged && hosts.hash_bytes != 0) return hosts;
  const std::string branch = checked_out(Side::guest, checkout);
  const std::string shared = branch == checked_out(Side::host, checkout) ? verdict_on(branch).shared : "";
  const Node* agreed = in_.baseline.find(one.path);
  const std::string hosts_digest = digest_of(hosts);
  const bool is_hosts_unchanged =
      !edits_.watch(one.path) || (agreed != nullptr && agreed->staged_digest == hosts_digest);
  if (!is_hosts_unchanged || !shared.empty()) {
    const auto base = hosts.hash_bytes == 0 ? std::nullopt : TRY(find_index_base(one.path, shared));
    // What was committed wins over what is only staged, or the next commit would undo it.
    auto merged =
        base ? TRY(merge_indexes(scratch_, {*base, hosts, guests, verdict == Is::taken})) : std::nullopt;
    is_in_conflict_ |= !merged;
    if (!merged) return guests;
    if (!merged->collided.empty()) {
      notes_.push_back(
          fmt::format("both sides have staged changes to {} in {}, of which only the {}'s stay staged",
                      name_some(merged->collided), in_.packed.mount.guest_path(repository_.common),
                      verdict == Is::taken ? "task" : "host"));
    }
    std::ranges::move(merged->new_blobs, std::back_inserter(new_blobs_));
    guests = std::move(merged->index);
  }
  if (std::string digest = digest_of(guests); digest != hosts_digest || !edits_.watch(one.path))
    merged_digests_[one.path] = std::move(digest);
  return guests;
}

Result<> RepositoryMerger::rewrite_changes() {
  // Rewriting adds to the list. The refs come last, since the rest goes by the guest's HEAD.
  const std::vector<GitChange> sent = repository_.changes;
  for (const GitChange& one : sent) {
    if (one.change.goes_ahead() && !one.needless) TRY(rewrite_file(one));
    // `git status` has written it anew. Once it is in the record, the guest need not send it again.
    if (one.needless && one.part == GitPart::index) edits_.record_only(one.path);
  }
  TRY(rewrite_refs(sent));
  for (const GitChange& one : sent) {
    const bool is_for_refs = among(top_of(name_at(one.path)), "refs logs");
    // The host's `git gc` removes such a folder once it is empty.
    if (is_for_refs && one.change.goes_ahead() && brings_folder(one.change)) edits_.make_folders(one.path);
  }
  for (const std::string& id : new_blobs_) {
    const std::string name = fmt::format("objects/{}/{}", id.substr(0, 2), id.substr(2));
    // Git has written none if either side has it.
    const auto object = read_beneath(TRY(open_file(scratch_.path(), O_PATH)).get(), name, max_git_text_bytes);
    if (object) TRY(edits_.write(in_common(name), *object));
  }
  settle();
  return {};
}

bool RepositoryMerger::ask_again_for_objects() {
  if (!in_.merging->may_defer) return false;
  std::vector<std::string> gone;
  const std::string prefix = in_common("objects/");
  const auto& present = in_.received.present;
  for (auto it = present.lower_bound(prefix); it != present.end() && it->first.starts_with(prefix); ++it) {
    const std::string& path = it->first;
    const bool is_agreed = in_.baseline.find(path) != nullptr && !all_.contains(path);
    if (is_agreed && it->second.node.kind == Kind::file && !edits_.watch(path)) gone.push_back(path);
  }
  if (gone.empty()) return false;
  for (GitChange& one : repository_.changes) one.needless |= one.change.goes_ahead();
  for (const std::string& path : gone) edits_.record_only(path).in_guest.reset();
  findings_.has_deferred = true;
  return true;
}

void RepositoryMerger::settle() {
  // What was read at different moments may not fit together.
  const bool is_stale = edits_.has_host_moved_on();
  is_in_conflict_ |= edits_.is_blocked();
  const bool defers = is_stale && in_.merging->may_defer;
  findings_.has_deferred |= defers;
  for (GitChange& one : repository_.changes) {
    Change& change = one.change;
    const auto& [before, now] = std::tie(change.before, change.in_guest);
    if (change.is_merged)
      one.needless = change.applied && (before && now ? before->same(*now) : !before && !now);
    one.needless |= defers && change.goes_ahead();
    if ((is_stale || is_in_conflict_) && change.goes_ahead() && !is_new_object(one.path, change)) {
      change.held = Reason::conflict;
      if (change.is_merged) change.incidental = false;
    }
  }
  if (is_stale || is_in_conflict_) return;
  notes_.resize(std::min(notes_.size(), max_notes));
  std::ranges::move(notes_, std::back_inserter(findings_.notes));
}

// All but the refs. What is not merged here meets the usual check for conflicts.
Result<> RepositoryMerger::rewrite_file(const GitChange& one) {
  const std::string name = name_at(one.path);
  const std::string_view checkout = checkout_of(name), inside = inside_checkout(name);
  const std::string_view first = top_of(name);
  Change& change = one.change;
  if (first == "logs") {
    if (!is_file(change.before) && !is_file(change.after)) return {};
    const std::string ref = join_path(checkout, *path_under(inside, "logs"));
    return rewrite_log(one, inside == "logs/HEAD" ? verdict_on_checkout(checkout) : verdict_on(ref).is);
  }
  const bool is_of_checkout =
      !is_ref(name) && !among(first, "objects lfs refs packed-refs shallow config modules");
  if (is_of_checkout && verdict_on_checkout(checkout) == Is::diverged) {
    edits_.leave_out(one.path);
  } else if (one.part == GitPart::index && change.in_guest) {
    change.is_merged = change.applied = change.incidental = true;
    if (const auto digest = merged_digests_.find(one.path); digest != merged_digests_.end())
      edits_.put_on_host(one.path).after->staged_digest = digest->second;
  } else if (among(inside, "COMMIT_EDITMSG ORIG_HEAD FETCH_HEAD AUTO_MERGE") && !host_has_base(one)) {
    edits_.record_only(one.path);
  }
  return {};
}

bool RepositoryMerger::host_has_base(const GitChange& one) {
  const std::string hosts = read(Side::host, one.path);
  return is_file(one.change.before) ? edits_.watch(one.path) && sha256(hosts) == one.change.before->sha256
                                    : hosts.empty();
}

Result<> RepositoryMerger::rewrite_log(const GitChange& one, Is verdict) {
  if (verdict == Is::diverged) {
    edits_.leave_out(one.path);
    return {};
  }
  const std::string guests = read(Side::guest, one.path), hosts = read(Side::host, one.path);
  const Change& change = edits_.record_only(one.path);
  if (verdict == Is::overtaken) return {};
  if (!is_file(change.after)) {
    if (host_has_base(one)) edits_.remove(one.path);
    return {};
  }
  if (hosts.empty() || host_has_base(one)) return edits_.write(one.path, guests);
  // Both have added lines. If the guest has rewritten its log instead, the host's stays.
  const std::size_t old_size = is_file(change.before) ? change.before->size : 0;
  if (old_size > 0 && sha256(guests.substr(0, old_size)) != change.before->sha256) return {};
  const std::string added = guests.substr(old_size);
  return hosts.ends_with(added) ? Result<>() : edits_.write(one.path, hosts + added);
}

Result<> RepositoryMerger::rewrite_refs(const std::vector<GitChange>& sent) {
  // If the guest has packed a ref that has diverged, the record must stay as it was before that packing.
  const bool hides_packing = std::ranges::any_of(verdicts_, [&](const auto& entry) {
    return entry.second.is == Is::diverged &&
           packed_value(Side::base, entry.first) != packed_value(Side::guest, entry.first);
  });
  for (const GitChange& one : sent) {
    const bool is_packed = one.part == GitPart::packed_refs;
    if (!one.change.goes_ahead() || (!is_packed && !is_loose_ref(one))) continue;
    if (verdict_on(name_at(one.path)).is == Is::diverged ||
        (hides_packing && (is_packed || !one.change.after))) {
      edits_.leave_out(one.path);
    } else if (Change& change = edits_.record_only(one.path); is_packed && change.after) {
      // The guards may have taken lines out of it.
      change.in_guest = in_.received.present.at(one.path).node;
    }
  }
  std::map<std::string, std::string> wanted;  // by name; an empty value removes the ref
  for (const auto& [name, verdict] : verdicts_) {
    if (verdict.is == Is::taken) wanted.try_emplace(name, guests_values_.at(name));
    if (verdict.is != Is::diverged) continue;
    tell_of_divergence(name);
    if (is_object_id(guests_values_.at(name)))
      wanted[name_for_diverged(in_.merging->sandbox, name)] = guests_values_.at(name);
  }
  std::erase_if(wanted, [&](const auto& ref) { return ref.second == value_of(Side::host, ref.first); });
  return set_hosts_refs(wanted);
}

Result<> RepositoryMerger::set_hosts_refs(const std::map<std::string, std::string>& values) {
  std::optional<PackedRefs> repacked;
  for (const auto& [name, value] : values) {
    if (!value.empty()) {
      TRY(edits_.write(in_common(name), value + "\n"));
      continue;
    }
    edits_.remove(in_common(name));
    if (packed_value(Side::host, name).empty()) continue;
    if (!repacked) repacked = packed_refs(Side::host);
    repacked->lines.erase(name);
  }
  return repacked ? edits_.write(in_common("packed-refs"), repacked->format()) : Result<>();
}

void RepositoryMerger::tell_of_divergence(const std::string& name) {
  const std::string place = in_.packed.mount.guest_path(repository_.common);
  const std::string_view shown = path_under(name, "refs/heads").value_or(name);
  const std::string saved = name_for_diverged(in_.merging->sandbox, name);
  if (!is_object_id(guests_values_.at(name))) {
    notes_.push_back(
        fmt::format("{} in {} stays as each side has it, since both have worked there", shown, place));
    return;
  }
  // The task's files have come back as well, and git merges into no file that has changes.
  notes_.push_back(fmt::format(
      "both sides have moved {} in {}, so the task's commits have come back as {}; to merge them: "
      "git add -A && git merge --autostash {}",
      shown, place, saved, shell_quote(saved)));
}

}  // namespace mayfly::writeback
