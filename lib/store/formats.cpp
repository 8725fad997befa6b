#include "lib/store/formats.h"

#include "lib/base/text.h"

namespace mayfly::stored {
namespace {

// Release 0.2.0 stored values by position alone. These are the lines that its records would have had, so they
// never change.
constexpr std::string_view field_lists_of_0_2 =
    // Checkpoints.
    "checkpoint: kind, id, name, sandbox, tenant, created_ns, expires_ns, state_since_ns, policy, files, "
    "own_bytes, started_ns, log, parent, resumed_by\n"
    "file: name, size, modified_ns, checksum\n"
    "contents: agent_protocol, memory, disk, prefetch, image, mount_files, workspace, commands, has_network, "
    "trusted_roots, placeholders, addresses\n"
    "layers: files, extents\n"
    "extent: start, size, file, offset\n"
    "image: disk, name, id, env, entrypoint, cmd, working_dir, user\n"
    "disk map: size, files, extents\n"
    "command: id, command, user, workdir, context, terminal, detached, takes_input, pid, age_ms, "
    "duration_ms, "
    "time_left_ms, reason, exit_code\n"
    // The mounts of a checkpoint, and those that a client has sent.
    "workspace 1: mounts, protected_paths, review, sent\n"
    "saved mount 1: mount, manifest, has_git, progress, uploads\n"
    "sent disk: guest_path, writable, single_file, sha256\n"
    "sent state 1: exclude, include, discard, changes_to, max_bytes, log, is_copy, disks, workspace\n"
    "mount: host, guest, writable, single_file, included, linked_git, nested, state\n"
    "mount point: path, is_file\n"
    "manifest: nodes, withheld, checkouts, protected_paths\n"
    "node: kind, mode, mtime, size, sha256, target, staged_digest, git_config\n"
    "withheld: reason, in_part\n"
    "progress: nodes, created, brought\n"
    // Write-backs.
    "intent: sandbox, log, host, guest, single_file, review, journal\n"
    "plan: changes, findings, folder_modes, refused, never_in_source, failure, is_whole, is_doubted\n"
    "change: incidental, before, after, content, held, held_with_folder, made_plain, git_dir, applied, "
    "on_host\n"
    "findings: notes, committed, originals\n"
    "guarded in commit: path, commit, reason\n"
    "provenance: folder, sandbox, log, host, guest, single_file, included, linked_git, exclude, include, "
    "protected_paths, bases, accepted, is_doubted\n";

std::vector<std::string_view> split_names(std::string_view list) {
  auto names = split(list, ',');
  std::ranges::transform(names, names.begin(), trim);
  return names;
}

}  // namespace

std::string FieldListWriter::lines() const {
  std::string text;
  for (const wire::FieldList* list : met_) text += fmt::format("{}: {}\n", list->label, list->names);
  return text + "\n";
}

const std::vector<std::size_t>& FieldListReader::order_of(const wire::FieldList& known) {
  const auto [entry, is_new] = orders_.try_emplace(&known);
  std::vector<std::size_t>& order = entry->second;
  if (!is_new) return order;
  const std::string start = fmt::format("{}:", known.label);
  const auto all = split_lines(lines);
  const auto line = std::ranges::find_if(all, [&](std::string_view one) { return one.starts_with(start); });
  if (line == all.end()) return order;
  const auto members = split_names(known.names);
  for (const auto name : split_names(line->substr(start.size()))) {
    order.push_back(std::ranges::find(members, name) - members.begin());
    // To pass over a later release's field could lose what it says.
    met_unknown_field |= order.back() == members.size();
  }
  if (met_unknown_field) order.clear();
  return order;
}

Body Body::parse(std::string_view bytes, bool is_from_0_2) {
  if (is_from_0_2) return {field_lists_of_0_2, bytes};
  const std::size_t end = bytes.find("\n\n");
  return end == std::string_view::npos ? Body() : Body{bytes.substr(0, end), bytes.substr(end + 2)};
}

Failure unreadable(std::string_view what, bool may_be_later) {
  if (!may_be_later) return fail("{} is damaged", what);
  return Failure(Error{.message = fmt::format("{} is damaged, or is from a later release of Mayfly", what),
                       .errnum = EPROTO});
}

std::string Format::first_line(unsigned number) const { return fmt::format("{} {}\n", name, number); }

Result<Body> find_body(const Format& format, std::string_view bytes, std::string_view what) {
  const std::string today = format.first_line(format.version);
  if (bytes.starts_with(today)) return Body::parse(bytes.substr(today.size()), false);
  if (const std::string first = format.first_line(1); format.was_in_0_2 && bytes.starts_with(first))
    return Body::parse(bytes.substr(first.size()), true);
  return unreadable(what, bytes.size() > today.size());
}

}  // namespace mayfly::stored
