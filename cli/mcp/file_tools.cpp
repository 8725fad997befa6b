// The tools that read, change and compare files.
#include <boost/algorithm/string/replace.hpp>

#include "cli/changed_files.h"
#include "cli/log/reader.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tools.h"
#include "lib/api/answers.h"
#include "lib/base/base64.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

// Kept small, because what a tool returns takes up a model's context.
constexpr std::size_t max_read = MiB;
constexpr std::size_t max_edited = 8 * MiB;

struct LineRange {
  std::uint64_t first = 1;
  std::uint64_t count = UINT64_MAX;
};

// Stops the download at the range's end, so a few lines of a huge file cost little.
Result<std::string> download(ToolCall& call, const std::string& sandbox, const std::string& path,
                             std::size_t most, LineRange range = {}) {
  std::string kept;
  std::uint64_t line = 1;
  const auto is_past_range = [&] { return line >= range.first && line - range.first >= range.count; };
  const auto keep = [&](std::string_view bytes) -> Result<> {
    while (!bytes.empty() && !is_past_range()) {
      const std::string_view part = bytes.substr(0, std::min(bytes.find('\n'), bytes.size() - 1) + 1);
      if (line >= range.first) kept += part;
      if (part.ends_with('\n')) ++line;
      bytes.remove_prefix(part.size());
    }
    if (kept.size() > most)
      return with_hint(fail("{} is over {}", path, format_size(most)),
                       "read a range of its lines, or use run_command");
    return is_past_range() ? fail("enough has been read") : Result<>();
  };
  const auto read =
      TRY(call.bench.pool().open(api::get_file(sandbox).with("path", path))).receive(keep, call.limit);
  if (!read && (kept.size() > most || !is_past_range())) return Failure(read.error());
  if (kept.empty() && range.first > 1) return fail("{} ends before line {}", path, range.first);
  return kept;
}

// It cannot be cancelled, because the agent could then not tell whether the file had changed.
Result<> upload(ToolCall& call, const std::string& sandbox, const std::string& path, std::string_view bytes) {
  TRY(call.bench.pool().call(api::put_file(sandbox).with("path", path), bytes));
  return {};
}

void show_binary(ToolCall& call, const std::string& bytes) {
  for (const auto& [magic, type] : {std::pair("\x89PNG\r\n", "image/png"), {"\xff\xd8\xff", "image/jpeg"}}) {
    if (bytes.starts_with(magic)) return call.show_image(type, to_base64(bytes));
  }
  call.result["content"].push_back(
      {{"type", "resource"},
       {"resource",
        {{"uri", "mayfly:file"}, {"mimeType", "application/octet-stream"}, {"blob", to_base64(bytes)}}}});
}

// A model writes LF whatever the file has.
std::string with_crlf(std::string text) {
  boost::replace_all(text, "\r\n", "\n");
  boost::replace_all(text, "\n", "\r\n");
  return text;
}

std::vector<std::size_t> places_of(const std::string& part, const std::string& text) {
  std::vector<std::size_t> places;
  for (std::size_t at = 0;
       const void* found = ::memmem(text.data() + at, text.size() - at, part.data(), part.size());) {
    places.push_back(static_cast<const char*>(found) - text.data());
    at = places.back() + part.size();
  }
  return places;
}

}  // namespace

Result<> read_guest_file(ToolCall& call) {
  call.arguments.require({"path"});
  const std::string path = call.arguments.text("path").value_or("");
  const LineRange range{call.arguments.integer("first_line", 1).value_or(1),
                        call.arguments.integer("line_count", 1).value_or(UINT64_MAX)};
  const std::string bytes = TRY(download(call, TRY(call.sandbox()), path, max_read, range));
  if (is_utf8(bytes) && bytes.find('\0') == std::string::npos) {
    call.say(bytes);
  } else {
    show_binary(call, bytes);
  }
  return {};
}

Result<> write_guest_file(ToolCall& call) {
  call.arguments.require({"path", "content"});
  const std::string path = call.arguments.text("path").value_or("");
  auto bytes = call.bytes("content");
  if (call.arguments.boolean("base64").value_or(false) && bytes) bytes = from_base64(*bytes);
  if (!bytes) call.arguments.refuse("content", "this is not base64");
  const std::string sandbox = TRY(call.sandbox());
  TRY(upload(call, sandbox, path, *bytes));
  call.say(fmt::format("wrote {} bytes to {}", bytes->size(), path));
  return {};
}

Result<> edit_guest_file(ToolCall& call) {
  call.arguments.require({"path", "old_text", "new_text"});
  const std::string path = call.arguments.text("path").value_or("");
  std::string old_text = call.bytes("old_text").value_or("");
  std::string new_text = call.bytes("new_text").value_or("");
  const bool replaces_all = call.arguments.boolean("replace_all").value_or(false);
  if (old_text.empty()) call.arguments.refuse("old_text", "it cannot be empty; write_file makes a new file");
  const std::string sandbox = TRY(call.sandbox());
  const std::string content = TRY(download(call, sandbox, path, max_edited));
  if (content.find("\r\n") != std::string::npos && !places_of(with_crlf(old_text), content).empty()) {
    old_text = with_crlf(old_text);
    new_text = with_crlf(new_text);
  }

  const auto places = places_of(old_text, content);
  if (places.empty()) return fail("old_text does not occur in {}, which is unchanged", path);
  if (places.size() > 1 && !replaces_all)
    return with_hint(fail("old_text occurs {} times in {}, which is unchanged", places.size(), path),
                     "give more of the text around it, or set replace_all");
  if (places.size() * new_text.size() > 2 * max_edited)
    return fail("the edit would add over {}", format_size(2 * max_edited));
  std::string edited;
  std::size_t copied = 0;
  for (const std::size_t place : places) {
    edited.append(content, copied, place - copied).append(new_text);
    copied = place + old_text.size();
  }
  TRY(upload(call, sandbox, path, edited.append(content, copied)));
  call.say(fmt::format("replaced {} {} in {}", places.size(), places.size() == 1 ? "place" : "places", path));
  return {};
}

Result<> list_folder(ToolCall& call) {
  const std::string path = call.arguments.text("path").value_or(".");
  const auto depth = call.arguments.integer("depth", 1).value_or(1);
  const std::string sandbox = TRY(call.sandbox());
  const auto [entries, is_truncated] = TRY(
      api::read<api::FileList>(call.ask(api::list_folder(sandbox).with("path", path).with("depth", depth))));
  // The first entry lies directly in the folder.
  const std::size_t folder_size = entries.empty() ? 0 : entries[0].path.rfind('/') + 1;
  Excerpt lines;
  for (const api::FileInfo& entry : entries) {
    const std::string more = entry.type == "folder"    ? "/"
                             : entry.type == "symlink" ? " -> " + entry.target.value_or("")
                                                       : fmt::format(" ({})", format_size(entry.size));
    lines.add(printable(std::string(entry.path).erase(0, folder_size) + more) + "\n");
  }
  call.say(entries.empty() ? "the folder is empty" : lines.text());
  if (is_truncated) call.notes.emplace_back("there are more files than one list holds");
  return {};
}

Result<> show_diff(ToolCall& call) {
  const DiffRequest request{.paths = call.arguments.texts("paths"),
                            .lists_only = call.arguments.boolean("summary").value_or(false),
                            .since_start = call.bench.spec().workspace.live};
  Excerpt patch;
  std::string list;
  const auto keep_note = [&](const std::string& note) { patch.add("# " + printable(note) + "\n"); };
  const auto keep = [&](std::string_view bytes) -> Result<> {
    if (request.lists_only) {
      list += bytes;
    } else {
      patch.add(bytes);
    }
    return {};
  };
  TRY(TRY(call.open_sandbox())->diff(request, keep_note, keep));
  patch.add(describe_changed_files(TRY(parse_changed_files(list))));
  call.say(patch.text().empty() ? "there are no changes" : patch.text());
  return {};
}

Result<> refresh_mounts(ToolCall& call) {
  const Json answer = TRY(TRY(call.open_sandbox())->refresh({}));
  // The agent has no flags to pass.
  for (const auto& note : notes_in(answer)) {
    if (note != reset_git_advice) call.notes.push_back(note);
  }
  if (field_text(answer, "refresh") != "complete") {
    return with_hint(fail("you and the user have changed the same files, so your versions stay; the user's "
                          "other changes have come"),
                     "to get the user's version of a file, copy yours elsewhere, undo your change to it and "
                     "call this again");
  }
  call.say("the mounts have the user's changes");
  return {};
}

}  // namespace mayfly::cli
