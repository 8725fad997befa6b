#include "workspace/pack/pack_cache.h"

#include <algorithm>
#include <thread>

#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/version.h"
#include "lib/store/store.h"
#include "workspace/git/ignore_rules.h"
#include "workspace/git/layout.h"
#include "workspace/pack/cached_disk.h"
#include "workspace/paths.h"
#include "workspace/protected_paths.h"

namespace mayfly::workspace {
namespace {

// Raise it with any change to what a disk or a manifest holds for the same files.
constexpr int pack_format = 8;

constexpr int max_attempts = 4;
constexpr auto longest_wait = std::chrono::milliseconds(25);

std::string cache_folder(const Home& home) { return home.cache + "/mounts"; }

class KeyHash {
 public:
  KeyHash& operator<<(std::string_view text) {
    hash_.update(fmt::format("{}:{}", text.size(), text));
    return *this;
  }
  std::string finish() { return hash_.finish().substr(0, 32); }

 private:
  Sha256 hash_;
};

// Names the mount, as it is asked for. Entries that share this are versions of one another.
std::string mount_key(const Mount& mount, const WorkspaceSpec& spec, const Scan& scan,
                      const GitContext& git) {
  KeyHash key;
  key << fmt::format("{} {} {}", pack_format, MAYFLY_VERSION, mount.included) << mount.host << mount.guest;
  for (const auto& glob : spec.exclude) key << "exclude" << glob;
  for (const auto& glob : spec.include) key << "include" << glob;
  if (spec.skip_ignored) key << "skip ignored";
  for (const auto& point : mount.nested) key << (point.is_file ? "file" : "folder") << point.path;
  if (!scan.has_git) return key.finish();
  key << (mount.writable ? "rw" : "ro");
  for (const Mount& other : git.mounts) key << "mount" << other.host << other.guest;
  for (const auto& [git_dir, paths] : git.missing) {
    if (!is_within(git_dir, mount.host)) continue;
    for (const auto& path : paths) key << "missing" << git_dir << path;
  }
  return key.finish();
}

// Git's settings can change while the mount's files stay the same.
std::string version_key(const Scan& scan, const GitContext& git) {
  KeyHash key;
  key << scan.digest;
  for (const auto& [path, content] : git.host.git_files) key << path << content;
  // An index has the inode numbers of its work tree's disk.
  for (const auto& [git_dir, work_tree] : git.linked) {
    Status disk{};
    ::fstat(work_tree.disk, &disk);
    key << work_tree.scan.digest << fmt::format("{} {} {}", disk.st_ino, disk.st_mtime, disk.st_mtim.tv_nsec);
  }
  return key.finish();
}

class PackCache {
 public:
  PackCache(const WorkspaceSpec& spec, const Home& home)
      : spec_(spec),
        home_(home),
        folder_(cache_folder(home)),
        store_(folder_, default_workspace_cache_bytes),
        is_remote_(is_on_network_filesystem(open_file(home.cache, O_PATH).value_or(Fd()).get())) {}

  Result<> fill(PackedMount& packed, GitContext& git) const {
    for (int attempt = 1;; ++attempt) {
      auto filled = try_to_fill(packed, git);
      if (filled || filled.error().errnum != EAGAIN || attempt == max_attempts) return filled;
    }
  }

 private:
  Result<> try_to_fill(PackedMount& packed, GitContext& git) const {
    const Mount& mount = packed.mount;
    Scan scan = TRY(scan_mount(mount, packed.root.get(), packed.filter, ScanFor::guests_disk,
                               TRY(rules_for_packing(mount, packed.root.get(), spec_, home_)).get()));
    packed.has_git = scan.has_git;
    git.host = TRY(find_git_context(mount, scan, git.mounts));
    // An emulated host sees the cache as remote. Its disks are kept apart, since we cannot tell when it uses
    // one.
    const std::string family = mount_key(mount, spec_, scan, git) + (is_remote_ ? "-far-" : "-near-");

    // A file that changed within the current clock tick could change again and keep the same times. So a disk
    // is cached for reuse only if we can wait for that tick to pass before reading.
    const bool reusable = scan.settled_at <= std::chrono::system_clock::now() + longest_wait;
    const std::string key = family + (reusable ? version_key(scan, git) : random_hex(16));
    std::optional<Manifest> built;
    const Fd entry = TRY(store_.find_or_build(key, [&](const std::string& folder) -> Result<> {
      DiskDraft draft = TRY(replace_versions(family, folder, !mount.single_file));
      if (reusable) std::this_thread::sleep_until(scan.settled_at);
      const bool amends = draft.earlier.has_value();
      auto packing =
          pack_mount(mount, packed.root.get(), scan, git, draft.disk.get(), std::move(draft.earlier));
      // The earlier disk may have been the cause. The next attempt has none.
      if (!packing && amends) packing.error().errnum = EAGAIN;
      if (!packing) return Failure(packing.error());
      TRY(draft.describe(*packing));
      built = std::move(packing->manifest);
      return {};
    }));
    auto loaded = load(entry.get(), std::move(built), packed);
    // Only a broken entry is dropped here. One that is merely not reusable stays until the next version
    // replaces it, since 9p cannot inspect an unlinked file.
    if (!loaded) store_.drop(key);
    // Another process dropped the entry as we opened it, or it is damaged.
    if (!loaded) loaded.error().errnum = EAGAIN;
    const auto git_dir = packed.manifest.checkouts.find("");
    if (loaded && git_dir != packed.manifest.checkouts.end() && !is_within(git_dir->second, mount.host))
      git.linked[git_dir->second] = {packed.root.get(), packed.disk.get(), std::move(scan)};
    return loaded;
  }

  static Result<> load(int entry, std::optional<Manifest> built, PackedMount& packed) {
    packed.disk = TRY(open_at(entry, cached_disk_name, O_RDONLY));
    packed.manifest = built ? *std::move(built) : TRY(read_cached_manifest(entry));
    return {};
  }

  // A source never returns to an earlier state, so its old disks would only push others out.
  Result<DiskDraft> replace_versions(const std::string& family, const std::string& folder,
                                     bool may_inherit) const {
    Result<DiskDraft> draft = fail("there is no earlier version");
    for (const auto& key : names_in(folder_)) {
      if (!key.starts_with(family)) continue;
      const Fd entry = may_inherit && !draft ? store_.find(key) : Fd();
      if (entry) draft = DiskDraft::inherit(entry.get(), folder);
      store_.drop(key);
    }
    return draft ? std::move(draft) : DiskDraft::create(folder);
  }

  const WorkspaceSpec& spec_;
  const Home& home_;
  std::string folder_;
  Store store_;
  bool is_remote_;
};

Result<Fd> open_root(const Mount& mount) {
  return open_file(mount.root(), (mount.single_file ? O_PATH : O_RDONLY) | O_DIRECTORY);
}

Result<> check_single_file(const PackedMount& packed) {
  if (!packed.mount.single_file || !packed.manifest.nodes.empty()) return {};
  const auto& withheld = packed.manifest.withheld;
  if (withheld.empty() || withheld.begin()->second.reason != Reason::credential)
    return fail("cannot read it");
  return with_hint(fail("it is a private key"), fmt::format("pass --include {} if the task should have it",
                                                            shell_quote(withheld.begin()->first)));
}

}  // namespace

Result<std::unique_ptr<IgnoreRules>> rules_for_packing(const Mount& mount, int root,
                                                       const WorkspaceSpec& spec, const Home& home) {
  if (!spec.skip_ignored || mount.included) return nullptr;
  auto rules = TRY(IgnoreRules::on_host(mount, root, home));
  if (!TRY(rules->ignores("", true))) return rules;
  return with_hint(
      fail("git ignores all of it, so with --skip-ignored nothing would cross"),
      fmt::format("pass --include {} if the task should have it", shell_quote(file_name(mount.host))));
}

Result<std::vector<PackedMount>> pack_mounts(const std::vector<Mount>& mounts, const WorkspaceSpec& spec,
                                             const Home& home) {
  std::vector<PackedMount> all;
  all.reserve(mounts.size());
  for (const Mount& mount : mounts) {
    Fd root = TRY(open_root(mount));
    all.push_back({mount, Filter(mount, spec.exclude, spec.include), std::move(root)});
  }
  // An index must know what its work tree lacks, so a checkout goes before the mount with its repository.
  std::vector<PackedMount*> order;
  for (PackedMount& packed : all) {
    order.insert(linked_repository(packed.mount.host) ? order.begin() : order.end(), &packed);
  }
  const PackCache cache(spec, home);
  GitContext git{mounts};
  for (PackedMount* packed : order) {
    auto filled = cache.fill(*packed, git);
    if (filled) filled = check_single_file(*packed);
    if (!filled) return in_context("cannot mount " + packed->mount.host, filled.error());
    add_missing_files(packed->manifest, git.missing);
    packed->manifest.protected_paths = std::move(git.host.protected_paths);
    for (const auto& path : spec.protect)
      protect(packed->manifest.protected_paths, TRY(absolute_path(path)), Reason::run_settings);
  }
  return all;
}

Result<std::optional<PackedMount>> pack_part(const PackedMount& whole, const WorkspaceSpec& spec,
                                             const Home& home, const std::set<std::string>& paths, int disk) {
  Mount mount = whole.mount;
  Fd root = TRY(open_root(mount));
  Fd own_disk = TRY(duplicate(disk));
  PackedMount part{
      mount,        Filter(mount, spec.exclude, spec.include), std::move(root), std::move(own_disk), {},
      whole.has_git};
  const Scan scan = TRY(scan_mount(mount, part.root.get(), part.filter, ScanFor::one_use,
                                   TRY(rules_for_packing(mount, part.root.get(), spec, home)).get(), &paths));
  // A symlink may lead to what git runs, which must then be protected.
  const auto governs_others = [](const ScanEntry& entry) {
    return S_ISLNK(entry.mode) || name_of(entry.path) == ".gitignore" || name_of(entry.path) == "HEAD";
  };
  if (scan.has_git || std::ranges::any_of(scan.entries, governs_others)) return std::nullopt;

  mount.nested.clear();
  const std::vector<Mount> no_mounts;
  auto packing = pack_mount(mount, part.root.get(), scan, GitContext{no_mounts}, disk);
  if (!packing && packing.error().errnum == EAGAIN) return std::nullopt;
  part.manifest = TRY(std::move(packing)).manifest;
  for (const auto& entry : whole.manifest.withheld) {
    if (!is_covered(paths, entry.first)) part.manifest.withheld.insert(entry);
  }
  return part;
}

Result<std::vector<std::string>> variables_for_packing(const std::vector<Mount>& mounts,
                                                       const WorkspaceSpec& spec, const Home& home) {
  std::vector<std::string> variables;
  if (!spec.skip_ignored && std::ranges::none_of(mounts, &Mount::writable)) return variables;
  const auto add = [&](const Mount& mount) -> Result<> {
    const Fd root = TRY(open_root(mount));
    const auto rules = TRY(rules_for_packing(mount, root.get(), spec, home));
    const Scan scan = TRY(scan_mount(mount, root.get(), Filter(mount, spec.exclude, spec.include),
                                     ScanFor::one_use, rules.get()));
    std::ranges::move(git_context_variables(mount, TRY(find_git_context(mount, scan, mounts))),
                      std::back_inserter(variables));
    if (rules) std::ranges::move(TRY(rules->variables()), std::back_inserter(variables));
    return {};
  };
  for (const Mount& mount : mounts) {
    if (const auto added = add(mount); !added) return in_context("cannot mount " + mount.host, added.error());
  }
  return variables;
}

}  // namespace mayfly::workspace

std::uint64_t mayfly::trim_workspace_cache(const Home& home, std::uint64_t max_bytes) {
  return Store(workspace::cache_folder(home), max_bytes).trim();
}
