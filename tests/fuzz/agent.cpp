// What a lying agent can send: frames during a command, and the git files in its change stream.
#include "lib/base/text.h"
#include "sandbox/execution.h"
#include "tests/fuzz/target.h"
#include "workspace/git/config_in.h"
#include "writeback/git/files_out.h"

namespace mayfly::fuzz {
namespace {

using namespace std::literals;
using namespace writeback;

enum Format : std::uint8_t { frames, requests, git_config, git_index, git_state, format_count };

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

// What is written for git to read must say exactly what was judged.
void filter_config(std::string_view text) {
  using namespace workspace;
  const GitConfig config = parse_git_config(text);
  for (const GitConfig& passed : {returning_config(nullptr, {}, config).added, without_credentials(config)}) {
    EXPECT(parse_git_config(format_git_config(passed)) == passed);
  }
}

void rewrite_index(std::string_view bytes) {
  using namespace workspace;
  auto sent = parse_git_index(bytes, [&](const std::string&) { return std::string(bytes); });
  const auto passed = sent ? index_for_host(*std::move(sent), {}) : std::nullopt;
  if (passed) EXPECT(staged_digest(format_git_index(*passed)) == digest_of(*passed));
}

// What has been made harmless passes unchanged.
void filter_state(std::string_view text) {
  using namespace workspace;
  for (const GitPart part : {GitPart::id_list, GitPart::plan, GitPart::strategy, GitPart::strategy_options,
                             GitPart::sequencer_options, GitPart::apply_options}) {
    const auto passed = harmless_form(part, text, "");
    EXPECT(!passed || harmless_form(part, *passed, "") == passed);
  }
  if (const auto refs = parse_packed_refs(text)) EXPECT(parse_packed_refs(refs->format()).has_value());
}

std::string index_of_version(char version) {
  const std::string entry = std::string(24, '\0') + "\0\0\x81\xa4"s + std::string(32, '\0') + "\0\4"s +
                            (version == 4 ? "\0.env\0"s : ".env\0\0\0\0\0\0"s);
  return "DIRC\0\0\0"s + version + "\0\0\0\1"s + entry + "TREE\0\0\0\1t"s + std::string(20, '\0');
}

}  // namespace

void run(Input input) {
  const int format = input.byte() % format_count;
  const std::string_view bytes = input.rest();
  switch (format) {
    case frames: return run_command(bytes);
    case requests: decode_and_encode<agent::Claim>(bytes); return decode_and_encode<agent::Exec>(bytes);
    case git_config: return filter_config(bytes);
    case git_index: return rewrite_index(bytes);
    default: return filter_state(bytes);
  }
}

std::vector<std::string> seeds() {
  using agent::encode, agent::Kind, agent::make_frame;
  return {
      pack(frames) + make_frame(Kind::output, "out") + make_frame(Kind::errors, "err") +
          make_frame(Kind::input_taken, encode(5)) + make_frame(Kind::limit, encode(agent::Limit::memory)) +
          make_frame(Kind::exit, encode(agent::Exit{137, true, "killed"})),
      pack(frames) + make_frame(Kind::failure, encode(agent::Fault{"no such file \xe2\x80\xae", ENOENT})),
      pack(requests) + encode(agent::Claim{.host_name = "box", .mounts = {{"/work", true}}}),
      pack(requests) + encode(agent::Exec{.argv = {"sh", "-c"}, .env = {"A=b"}}),
      pack(git_config) +
          "[core]\n\tbare = false ; note\n\tfsmonitor\n[remote \"o\\\"\"]\nurl = https://u:p@example.com/r\n"
          "fetch = \"+refs/*\\n\" \\\n x\n[branch.main]\nremote=o\nmerge = refs/heads/main\r\n",
      pack(git_index) + index_of_version(2),
      pack(git_index) + index_of_version(4),
      pack(git_state) + "pick 1234 a\nexec true\n# note\n",
      pack(git_state) + "[options]\nstrategy = ort\n",
      pack(git_state) + "# pack-refs with: peeled\n" + std::string(40, 'a') + " refs/heads/main\n",
  };
}

}  // namespace mayfly::fuzz
