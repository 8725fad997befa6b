// What a lying agent can send: frames during a command, and the change stream with the git files in it.
#include "agent/change_stream.h"
#include "base/text.h"
#include "sandbox/execution.h"
#include "sandbox/workspace/changes.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_index.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using agent::ChangeKind;
using namespace std::literals;

enum Format : std::uint8_t { frames, requests, change_stream, git_config, git_index, format_count };

void run_command(std::string_view bytes) {
  Fd guest;
  const auto execution = Execution::start(socket_of(bytes, guest), agent::Kind::exec, {}, after(1h)).value();
  const auto sink = [](Stream, std::string_view output, const WaitLimit&) {
    EXPECT(output.size() <= agent::max_chunk_size);
    return Result<>();
  };
  const auto outcome = execution->wait(sink, [](agent::Limit limit) { EXPECT(limit <= agent::Limit::pids); });
  EXPECT(!outcome || (outcome->exit_code >= 0 && outcome->exit_code <= 255));
  const std::string shown = printable(outcome ? outcome->complaint : outcome.error().message);
  EXPECT(is_utf8(shown) && shown.find('\x1b') == std::string::npos);
}

template <typename Message>
void decode_and_encode(std::string_view bytes) {
  const auto message = agent::decode<Message>(bytes);
  EXPECT(!message || agent::encode(*message).size() == bytes.size());
}

bool stays_inside(const std::string& path) {
  const std::string whole = "/" + path + "/";
  return std::ranges::none_of(std::array{"//"sv, "/./"sv, "/../"sv, "\0"sv},
                              [&](std::string_view bad) { return whole.find(bad) != std::string::npos; });
}

void take_changes(std::string_view records) {
  using namespace workspace;
  const auto staging = Staging::create({.data = scratch()}, "box", 64 * KiB).value();
  const Fd stream = file_of(std::string(agent::change_stream_magic).append(records));
  const Received received = receive_changes(stream.get(), no_deadline, {"/host", "/work", true}, *staging);
  EXPECT(staging->allowance().bytes <= 64 * KiB);

  const Node folder{Kind::directory, 0755};
  Baseline baseline({.nodes = {{"d", folder}, {"d/f", {}}, {"f", {}}, {"l", symlink_node("d", {})}}});
  const Changes changes = baseline.compare(received);
  baseline.advance(changes);
  for (const auto& [path, change] : changes) {
    EXPECT(stays_inside(path));
    if (!change.after) continue;
    EXPECT(change.after->is_directory() || (change.after->mode & (S_ISUID | S_ISGID)) == 0);
    const Node* parent = folder_of(path).empty() ? &folder : baseline.find(folder_of(path));
    EXPECT(parent != nullptr && parent->is_directory());
  }
}

// What is written for git to read must say exactly what was judged.
void filter_config(std::string_view text) {
  using namespace workspace;
  const GitConfig config = parse_git_config(text);
  for (const GitConfig& passed : {plain_git_config(config), without_credentials(config).config}) {
    EXPECT(parse_git_config(format_git_config(passed)) == passed);
  }
}

void edit_index(std::string index) {
  using namespace workspace;
  const std::size_t size = index.size();
  staged_digest(index);
  assume_unchanged(index, [](std::string_view path) { return path.starts_with('.'); });
  EXPECT(index.size() == size);
  assumed_unchanged(index);
}

std::string record(ChangeKind kind, const std::string& path, const std::string& text = "") {
  const auto size = [](const std::string& bytes) { return static_cast<std::uint16_t>(bytes.size()); };
  return pack(agent::ChangeHeader{kind, 04755, size(path), size(text), 1, 2}) + path + text;
}

std::string index_of_version(char version) {
  const std::string entry =
      std::string(60, '\0') + "\0\4"s + (version == 4 ? "\0.env\0"s : ".env\0\0\0\0\0\0"s);
  return "DIRC\0\0\0"s + version + "\0\0\0\2"s + entry + entry + "TREE\0\0\0\1t"s + std::string(20, '\0');
}

}  // namespace

void run(Input input) {
  const int format = input.byte() % format_count;
  const std::string_view bytes = input.rest();
  switch (format) {
    case frames: return run_command(bytes);
    case requests: decode_and_encode<agent::Claim>(bytes); return decode_and_encode<agent::Exec>(bytes);
    case change_stream: return take_changes(bytes);
    case git_config: return filter_config(bytes);
    default: return edit_index(std::string(bytes));
  }
}

std::vector<std::string> seeds() {
  using agent::encode, agent::Kind, agent::make_frame;
  const std::string content = pack(4U) + "text" + pack(0U);
  const std::string end = record(ChangeKind::end, "");
  return {
      pack(frames) + make_frame(Kind::output, "out") + make_frame(Kind::errors, "err") +
          make_frame(Kind::input_taken, encode(5)) + make_frame(Kind::limit, encode(agent::Limit::memory)) +
          make_frame(Kind::exit, encode(agent::Exit{137, true, "killed"})),
      pack(frames) + make_frame(Kind::failure, encode(agent::Fault{"no such file \xe2\x80\xae", ENOENT})),
      pack(requests) + encode(agent::Claim{.host_name = "box", .mounts = {{"/work", true}}}),
      pack(requests) + encode(agent::Exec{.argv = {"sh", "-c"}, .env = {"A=b"}}),
      pack(change_stream) + record(ChangeKind::directory, "d") + record(ChangeKind::file, "d/g") + content +
          record(ChangeKind::hard_link, "h", "d/g") + record(ChangeKind::removed, "d/f") + end,
      pack(change_stream) + record(ChangeKind::symlink, "d", "../x") + record(ChangeKind::directory, "l") +
          record(ChangeKind::special, "l/p") + record(ChangeKind::failed, "", "why"),
      pack(git_config) +
          "[core]\n\tbare = false ; note\n\tfsmonitor\n[remote \"o\\\"\"]\nurl = https://u:p@example.com/r\n"
          "fetch = \"+refs/*\\n\" \\\n x\n[branch.main]\nremote=o\nmerge = refs/heads/main\r\n",
      pack(git_index) + index_of_version(2),
      pack(git_index) + index_of_version(4),
  };
}

}  // namespace mayfly::fuzz
