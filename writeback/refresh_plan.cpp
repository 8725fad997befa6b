#include "writeback/refresh_plan.h"

#include "lib/base/sha256.h"
#include "workspace/git/config.h"
#include "workspace/git/names.h"
#include "writeback/in_use.h"

namespace mayfly::writeback {
namespace {

// How a refresh treats a path.
enum class Role {
  plain,
  object,  // only ever added, since the task's commits may need what the host has pruned
  log,     // a log or a cache of git's, of which the host's version wins
  state,   // a ref, the index or a stopped operation, which make sense only together
  lock,    // never brought, and a sign that git is at work
};

struct Place {
  Role role = Role::plain;
  std::optional<std::string> git_dir;  // the outermost one
  bool moves_all_refs = false;         // HEAD or packed-refs
  bool is_ref = false;
  bool is_packed_refs = false;
  bool stands_alone = false;  // when merging: a ref that neither side has checked out
};

const Node* find(const Tree& tree, std::string_view path) {
  const auto found = tree.find(path);
  return found == tree.end() ? nullptr : &found->second;
}

std::optional<Node> copy_of(const Node* node) {
  return node == nullptr ? std::nullopt : std::optional(*node);
}

Role role_in_git(std::string_view inside, bool is_folder) {
  if (among(inside.substr(0, inside.find('/')), "objects lfs")) return Role::object;
  if (is_folder) return Role::plain;
  const GitName name = classify_git_file(inside);
  if (name.reason == Reason::git_lock) return Role::lock;
  if (name.part == GitPart::log || name.reason == Reason::git_housekeeping ||
      among(inside, "COMMIT_EDITMSG ORIG_HEAD FETCH_HEAD AUTO_MERGE"))
    return Role::log;
  return name.part == GitPart::refused || name.part == GitPart::config ? Role::plain : Role::state;
}

// Times do not count. Nor do modes in a git folder, which write-back leaves as the host has them.
bool alike(const Node* one, const Node* other, const Place& place) {
  if (one == nullptr || other == nullptr) return one == other;
  if (!one->staged_digest.empty() && !other->staged_digest.empty())
    return one->staged_digest == other->staged_digest;
  return one->kind == other->kind && one->sha256 == other->sha256 &&
         (place.git_dir || one->mode == other->mode);
}

class Planner {
 public:
  explicit Planner(const RefreshTrees& trees) : in_(trees) {}

  RefreshPlan run() {
    std::set<std::string_view> paths;
    for (const Tree* tree : {&in_.agreed, &in_.host, &in_.guest}) {
      for (const auto& [path, node] : *tree) {
        paths.insert(path);
        const auto has = [&, &path = path](const char* name) {
          return tree->contains(join_path(folder_of(path), name));
        };
        if (name_of(path) == "HEAD" && (has("objects") || has("commondir")))
          git_dirs_.insert(folder_of(path));
        if (name_of(path) == "HEAD") heads_.insert(node.sha256);
      }
    }
    for (const auto path : paths) compare(std::string(path));
    for (auto& [path, change] : changes_) {
      if (is_delivered(change) && !has_room(path, change)) hold(path, change);
    }
    hold_repositories();
    RefreshPlan plan;
    if (in_.merges) leave_for_later(plan);
    restore_folders();
    plan.changes = std::move(changes_);
    return plan;
  }

 private:
  // What each side has done to a repository's state.
  struct Repository {
    bool is_in_conflict() const {
      return collides || (by_guest && by_host && all_refs_moved) || (checkout_by_guest && checkout_by_host);
    }
    bool by_guest = false;
    bool by_host = false;
    bool all_refs_moved = false;
    bool collides = false;
    bool guest_has_packed = false;
    // When merging: HEAD, its branch, the index or a stopped operation, which come only together.
    bool checkout_by_guest = false;
    bool checkout_by_host = false;
  };

  Place locate(std::string_view path) const {
    Place place;
    const auto is_folder = [&](const Tree& tree) {
      return find(tree, path) == nullptr || find(tree, path)->is_directory();
    };
    for (std::string_view above = path; !above.empty();) {
      above = folder_of(above);
      if (!git_dirs_.contains(above)) continue;
      if (!place.git_dir) {
        const std::string_view inside = *path_under(path, above);
        place.role =
            role_in_git(inside, is_folder(in_.agreed) && is_folder(in_.host) && is_folder(in_.guest));
        place.is_packed_refs = inside == "packed-refs";
        place.moves_all_refs = place.is_packed_refs || (inside == "HEAD" && !in_.merges);
        place.is_ref = inside.starts_with("refs/");
        place.stands_alone =
            in_.merges && place.is_ref && !heads_.contains(sha256(fmt::format("ref: {}\n", inside)));
      }
      place.git_dir = above;
    }
    return place;
  }

  void compare(const std::string& path) {
    const Node* agreed = find(in_.agreed, path);
    const Node* host = find(in_.host, path);
    const Node* guest = find(in_.guest, path);
    if (host != nullptr && guest != nullptr && !host->git_config.empty()) return;
    const Place place = locate(path);
    if (place.role == Role::object && host == nullptr) return;
    if (place.role == Role::lock) {
      repositories_[*place.git_dir].collides |= guest != nullptr && agreed == nullptr;
      return;
    }
    const bool is_same = alike(guest, host, place) || (place.role == Role::object && guest != nullptr);
    // An object may come long before the ref that needs it, so the task's `git gc` may have pruned it since.
    const bool is_pruned = in_.merges && place.role == Role::object && guest == nullptr &&
                           !host->is_directory() && in_.brought->contains(path);
    const bool by_host = is_pruned || !alike(agreed, host, place);
    const bool by_guest = !alike(agreed, guest, place);
    // The task's own branches stay even in a reset.
    const bool is_reset =
        in_.resets_git && place.role == Role::state && (host != nullptr || by_host || !place.is_ref);
    if (place.role == Role::state && !is_same && !in_.resets_git) {
      Repository& repository = repositories_[*place.git_dir];
      repository.by_guest |= by_guest;
      repository.by_host |= by_host;
      repository.all_refs_moved |= place.moves_all_refs;
      repository.guest_has_packed |= by_guest && place.is_packed_refs;
      repository.checkout_by_guest |= by_guest && in_.merges && !place.stands_alone;
      repository.checkout_by_host |= by_host && !place.stands_alone;
    }
    if (!by_host && (is_same || !is_reset)) return;

    Change& change = changes_[path] = {
        .incidental = is_same, .before = copy_of(guest), .after = copy_of(host), .git_dir = place.git_dir};
    // Write-back goes by the guest's own time and bytes.
    if (is_same) change.after = copy_of(guest);
    if (is_same && host == nullptr) change.before = *agreed;
    // The stash's log is the list of stashes.
    const bool is_plain_log = place.role == Role::log && !(in_.merges && path.ends_with("logs/refs/stash"));
    const bool hosts_wins = is_reset || place.role == Role::object || is_plain_log;
    if (!is_same && ((by_guest && !hosts_wins) || is_unknown(path))) hold(path, change);
  }

  bool is_unknown(std::string_view path) const {
    while (!path.empty() && !in_.unknown.contains(path)) path = folder_of(path);
    return !path.empty();
  }

  void hold(const std::string& path, Change& change) {
    change.held = Reason::conflict;
    const Place place = locate(path);
    if ((place.role == Role::state && !place.stands_alone) || place.role == Role::object)
      repositories_[*change.git_dir].collides = true;
  }

  // Whether it can be put there: no file stays in place of a folder above it, and nothing in a folder that
  // it replaces.
  bool has_room(const std::string& path, const Change& change) const {
    if (!change.after) return true;
    for (auto above = folder_of(path); !above.empty(); above = folder_of(above)) {
      const auto planned = changes_.find(above);
      const Node* guest = find(in_.guest, above);
      if (guest != nullptr && !guest->is_directory() &&
          (planned == changes_.end() || !is_delivered(planned->second)))
        return false;
    }
    if (change.after->is_directory()) return true;
    const std::string prefix = path + "/";
    for (auto it = in_.guest.lower_bound(prefix); it != in_.guest.end() && it->first.starts_with(prefix);
         ++it) {
      const auto planned = changes_.find(it->first);
      if (planned == changes_.end() || !is_delivered(planned->second)) return false;
    }
    return true;
  }

  // New objects and folders do no harm, so they come even then.
  void hold_repositories() {
    for (auto& [path, change] : changes_) {
      if (!change.git_dir || !is_delivered(change) || !repositories_[*change.git_dir].is_in_conflict())
        continue;
      const bool is_new_folder = !change.before && change.after->is_directory();
      const Place place = locate(path);
      // So does a loose ref that stands alone. Its removal may depend on packed-refs.
      const bool is_free =
          place.stands_alone && change.after && !repositories_[*change.git_dir].guest_has_packed;
      if (!is_new_folder && !is_free && place.role != Role::object) change.held = Reason::conflict;
    }
    for (auto& [path, change] : changes_) {
      if (is_delivered(change) && !has_room(path, change)) change.held = Reason::conflict;
    }
  }

  // Drops the changes to repositories in which git is at work, and those that have to wait for a write-back.
  void leave_for_later(RefreshPlan& plan) {
    const auto note_lock = [&](const std::string& path) {
      if (!path.ends_with(".lock")) return;
      const auto git_dir = locate(path).git_dir;
      if (git_dir && is_state_lock(*path_under(path, *git_dir))) plan.busy.insert(*git_dir);
    };
    std::ranges::for_each(in_.withheld, note_lock);
    for (const auto& [path, node] : in_.host) note_lock(path);
    for (const auto& [path, node] : in_.guest) note_lock(path);
    std::erase_if(changes_, [&](const auto& entry) {
      const auto& [path, change] = entry;
      const bool is_busy = plan.busy.contains(change.git_dir.value_or(path));
      plan.has_deferred |= is_busy;
      return is_busy;
    });
    // Nothing is said of these, but the owner must know to try them again.
    for (auto& [path, change] : changes_)
      change.incidental |= change.git_dir && change.held == Reason::conflict && !is_unknown(path);
  }

  // A new file of the host's may lie in a folder that the task has removed.
  void restore_folders() {
    Changes missing;
    for (const auto& [path, change] : changes_) {
      if (!is_delivered(change) || !change.after) continue;
      for (auto above = folder_of(path); !above.empty() && !in_.guest.contains(above);
           above = folder_of(above))
        missing.try_emplace(std::string(above), Change{.after = copy_of(find(in_.host, above)),
                                                       .git_dir = locate(above).git_dir});
    }
    missing.merge(changes_);
    changes_ = std::move(missing);
  }

  const RefreshTrees& in_;
  std::set<std::string_view> git_dirs_;
  std::set<std::string> heads_;  // the hash of each HEAD
  std::map<std::string, Repository> repositories_;
  Changes changes_;
};

}  // namespace

RefreshPlan plan_refresh(const RefreshTrees& trees) { return Planner(trees).run(); }

std::string merge_git_config(std::string_view given, std::string_view guest, std::string_view host) {
  const auto key_of = [](const GitSetting& one) { return std::tuple(one.section, one.subsection, one.key); };
  std::map<std::tuple<std::string, std::string, std::string>, std::pair<GitConfig, GitConfig>> versions;
  for (const GitSetting& setting : parse_git_config(given))
    versions[key_of(setting)].first.push_back(setting);
  for (const GitSetting& setting : parse_git_config(guest))
    versions[key_of(setting)].second.push_back(setting);
  std::erase_if(versions, [](const auto& entry) { return entry.second.first == entry.second.second; });
  GitConfig merged = parse_git_config(host);
  std::erase_if(merged, [&](const GitSetting& setting) { return versions.contains(key_of(setting)); });
  for (const auto& [key, values] : versions)
    merged.insert(merged.end(), values.second.begin(), values.second.end());
  return format_git_config(merged);
}

}  // namespace mayfly::writeback
