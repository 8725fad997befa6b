// The part of Workspace that chooses what a guest leaves out of its changes.
//
// The guest matches the globs of --exclude itself. What git ignores is for the host to say, so a stream of
// names comes first. mayfly-writeback finds the ignored ones, and every later request lists those. The guest
// then neither sends nor walks them, but it does name them, so that each is judged again.

#include <unistd.h>

#include "agent/mounts/change_stream.h"
#include "lib/base/bytes.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "workspace/git/ignore_rules.h"
#include "workspace/pack/scan.h"
#include "workspace/review/read_only_jobs.h"
#include "workspace/state.h"

namespace mayfly {

using namespace workspace;

namespace {

// A list that has changed can bring more names into view.
constexpr int max_name_passes = 4;

// What the guest may come to have, and would then have to be walked once: what is ignored on the host, and
// the folders that the top .gitignore spells out. These are only guesses, which git has yet to confirm.
LeftBehind guess_ignored(const PackedMount& packed) {
  LeftBehind guesses;
  for (const auto& [path, why] : packed.manifest.withheld) {
    if (why.reason != Reason::ignored || why.in_part) continue;
    const auto status = status_beneath(packed.root.get(), path);
    guesses.emplace(status && S_ISDIR(status->st_mode) ? path + "/" : path, Reason::ignored);
  }
  const std::string rules = read_ignore_file(packed.root.get(), "").value_or("");
  for (std::string_view line : split_lines(rules)) {
    if (line.starts_with('/')) line.remove_prefix(1);
    if (line.ends_with('/')) line.remove_suffix(1);
    if (is_plain_word(line, "._-") && line.find_first_not_of('.') != std::string_view::npos)
      guesses.emplace(fmt::format("{}/", line), Reason::ignored);
  }
  return guesses;
}

std::string encode_left_out(const PackedMount& packed, const LeftBehind& paths) {
  agent::LeftOut left_out = packed.filter.for_guest();
  // If not all fit, the folders matter most. Rules always come, since they may be why the rest is ignored.
  for (const bool folders : {true, false}) {
    for (const auto& [path, reason] : paths) {
      if (reason == Reason::ignored && path.ends_with('/') == folders &&
          name_of(path) != agent::ignore_file_name && left_out.ignored.size() < agent::max_left_out_paths)
        left_out.add_ignored(path);
    }
  }
  return left_out.encode();
}

Result<IgnoreContext> find_context(const PackedMount& packed, const std::vector<PackedMount>& all,
                                   const Home& home) {
  std::vector<std::string> checkouts;
  checkouts.reserve(packed.manifest.checkouts.size());
  for (const auto& [top, git_dir] : packed.manifest.checkouts) checkouts.push_back(top);
  auto context =
      TRY(TRY(IgnoreRules::on_host(packed.mount, packed.root.get(), home))->context_for(checkouts));
  for (const PackedMount& other : all) {
    if (&other == &packed) continue;
    auto& ignored = context.elsewhere[other.mount.host];
    for (const auto& [path, why] : other.manifest.withheld) {
      if (why.reason == Reason::ignored || why.reason == Reason::credential) ignored.insert(path);
    }
  }
  return context;
}

// Changes with anything on the host that could make git stop ignoring one of the paths.
std::string digest_of_rules(const PackedMount& packed, const IgnoreContext& context,
                            const LeftBehind& paths) {
  wire::Encoder all;
  all(context);
  for (const auto& [top, repository] : context.repositories) {
    Status index{};
    ::stat((repository.git_dir + "/index").c_str(), &index);
    all(stamp_of(index, GitRole::index));
  }
  std::set<std::string_view> folders{""};
  for (const auto& [path, reason] : paths) {
    for (auto above = folder_of(path); folders.insert(above).second;) above = folder_of(above);
  }
  for (const auto folder : folders) {
    all(read_ignore_file(packed.root.get(), folder).value_or(""),
        status_beneath(packed.root.get(), join_path(folder, ".git")).has_value());
  }
  return sha256(all.bytes);
}

bool is_whole(std::string_view names) {
  const agent::ChangeHeader end{.kind = agent::ChangeKind::end};
  return names.ends_with(bytes_of(end));
}

}  // namespace

// The job needs to know only the folders and the rules of the agreed tree. It finds the other paths to judge
// among those that the manifest withholds.
Result<LeftBehind> Workspace::State::find_ignored(std::size_t disk, const std::string& names) {
  const MountRecord record = TRY(records.load(lineage, disk));
  const PackedMount& packed = mounts[disk];
  Manifest outline;
  std::ranges::copy_if(packed.manifest.nodes, std::back_inserter(outline.nodes), [](const auto& entry) {
    return entry.second.is_directory() || name_of(entry.first) == agent::ignore_file_name;
  });
  for (const auto& [path, reason] : guess_ignored(packed)) outline.withheld[path] = {reason};
  if (!is_whole(names)) {
    for (const auto& [path, reason] : ignoring[disk].paths) outline.withheld[path] = {reason};
  }
  Job job{.task = Job::Task::find_ignored,
          .mount = packed.mount,
          .exclude = spec.exclude,
          .include = spec.include,
          .ignoring = ignoring[disk].context,
          .manifest = encode_manifest(outline),
          .progress = record.in_source,
          .allowance = {.max_bytes = spec.max_bytes},
          .stream_milliseconds = Duration(std::chrono::hours(1)).count()};
  const Fd stream = TRY(make_memory_file("names", names));
  TRY(check(::lseek(stream.get(), 0, SEEK_SET), "cannot read the guest's names"));
  ReadOnlyJobs jobs = TRY(ReadOnlyJobs::create(home, sandbox_id));
  return TRY(jobs.run(std::move(job), stream.get(), packed.root.get())).left_behind;
}

// If the names cannot be judged, the list stays as it is. The job that reads the changes judges them again,
// and it reports any failure.
bool Workspace::State::learn_from(std::size_t disk, const std::string& names) {
  Ignoring& known = ignoring[disk];
  const std::string names_digest = sha256(names);
  const auto rules_digest = [&] { return digest_of_rules(mounts[disk], known.context, known.paths); };
  if (names_digest == known.names_digest && rules_digest() == known.rules_digest) return false;
  const std::string rules_before = rules_digest();
  auto found = find_ignored(disk, names);
  if (!found) return false;
  // Rules that changed under the job leave its answer in doubt.
  known.names_digest = rules_before == rules_digest() ? names_digest : "";
  const LeftBehind earlier = std::exchange(known.paths, *std::move(found));
  known.rules_digest = rules_digest();
  const auto is_opened = [&](const auto& entry) {
    return entry.first.ends_with('/') && !known.paths.contains(entry.first);
  };
  return std::ranges::any_of(earlier, is_opened) || (!is_whole(names) && known.paths != earlier);
}

std::vector<std::string> Workspace::State::left_out_lists() const {
  std::vector<std::string> lists;
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    const auto known = ignoring.find(disk);
    lists.push_back(
        encode_left_out(mounts[disk], known == ignoring.end() ? LeftBehind() : known->second.paths));
  }
  return lists;
}

void Workspace::State::learn_what_is_ignored(Transport& transport) {
  for (std::size_t disk = 0; spec.skip_ignored && disk < mounts.size(); ++disk) {
    if (!mounts[disk].mount.writable || mounts[disk].mount.single_file) continue;
    const auto [known, is_new] = ignoring.try_emplace(disk);
    if (is_new) {
      known->second.paths = records.load(lineage, disk).value_or(MountRecord()).left_behind;
      known->second.paths.merge(guess_ignored(mounts[disk]));
    }
    auto context = find_context(mounts[disk], mounts, home);
    known->second.context = context ? *std::move(context) : IgnoreContext{.failure = context.error().message};
  }
  bool has_more = !ignoring.empty();
  for (int pass = 0; has_more && pass < max_name_passes; ++pass) {
    const auto names = transport.take_names({.left_out = left_out_lists(), .names_only = true});
    has_more = false;
    for (auto& [disk, known] : ignoring) {
      if (names && disk < names->size()) has_more |= learn_from(disk, (*names)[disk]);
      // No path is left out on a guess alone.
      if (known.rules_digest.empty()) known.paths.clear();
    }
  }
}

Result<ChangeStreams> Workspace::State::take_changes(Transport& transport, StreamRequest request) {
  learn_what_is_ignored(transport);
  request.left_out = left_out_lists();
  return transport.take_changes(request);
}

bool Workspace::State::has_stopped_ignoring(Transport& transport) {
  const auto has_new_rules = [&](const auto& entry) {
    const auto& [disk, known] = entry;
    return !known.paths.empty() &&
           digest_of_rules(mounts[disk], known.context, known.paths) != known.rules_digest;
  };
  if (std::ranges::none_of(ignoring, has_new_rules)) return false;
  const auto earlier = ignoring;
  learn_what_is_ignored(transport);
  return std::ranges::any_of(earlier, [&](const auto& entry) {
    return !std::ranges::includes(ignoring.at(entry.first).paths, entry.second.paths);
  });
}

std::vector<std::string> Workspace::first_left_out() const {
  std::vector<std::string> lists;
  for (const PackedMount& packed : state_->mounts) {
    LeftBehind paths =
        state_->spec.skip_ignored && packed.mount.writable ? guess_ignored(packed) : LeftBehind();
    const auto rules = paths.empty() ? nullptr
                                     : IgnoreRules::on_host(packed.mount, packed.root.get(), state_->home)
                                           .value_or(std::unique_ptr<IgnoreRules>());
    std::erase_if(paths, [&](const auto& entry) {
      const auto [path, is_folder] = split_folder_mark(entry.first);
      return !rules || !rules->keeps_out(packed.filter, path, is_folder).value_or(false);
    });
    lists.push_back(encode_left_out(packed, paths));
  }
  return lists;
}

std::vector<std::string> Workspace::name_left_behind(BoundaryLog& log) {
  std::vector<std::string> notes;
  for (std::size_t disk = 0; !state_->spec.discard && disk < state_->mounts.size(); ++disk) {
    if (!state_->mounts[disk].mount.writable) continue;
    if (const auto record = state_->records.load(state_->lineage, disk))
      append(notes, log_left_behind(log, state_->mounts[disk].mount, record->left_behind));
  }
  return notes;
}

}  // namespace mayfly
