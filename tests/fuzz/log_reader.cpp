// A boundary log, which holds a guest's text and may be damaged, as `mayfly log` and `mayfly stats` read it.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

void check_safe_for_a_terminal(std::string_view text) {
  for (const auto line : split(text, '\n')) EXPECT(printable(line) == line);
}

}  // namespace

void run(Input input) {
  for (const char* name : {"MAYFLY_HOME", "MAYFLY_CACHE_DIR", "MAYFLY_RUN_DIR"})
    ::setenv(name, scratch().c_str(), 1);
  const std::string path = scratch() + "/logs/20260101-0123456789ab.jsonl";
  EXPECT(make_directories(parent_path(path)) && write_file(path, input.rest()));
  const auto said_by = [](auto command, const Words& words) {
    return output_of([&] { (void)command(words); });
  };
  check_safe_for_a_terminal(said_by(cli::log_command, {path}));
  for (const char* option : {"--list", "--all"})
    check_safe_for_a_terminal(said_by(cli::log_command, {option}));
  const std::string policy = said_by(cli::log_command, {"--suggest", path});
  EXPECT(policy.empty() || parse_json(policy));
  check_safe_for_a_terminal(said_by(cli::stats_command, {path}));
  const std::string records = said_by(cli::log_command, {"--json", path});
  for (const auto line : split_lines(records)) EXPECT(parse_json(line));
  const std::string totals = said_by(cli::stats_command, {"--json", path});
  EXPECT(totals.empty() || parse_json(totals));
}

std::vector<std::string> seeds() {
  return {
      R"({"time":"2026-01-01T00:00:00.000Z","sandbox":"0123456789ab","event":"start","version":1,"image":"default",)"
      R"("command":["sh","-c","\u001b[2J"],"limits":{"cpus":0.5,"memory":536870912,"disk":1,"pids":2,"timeout_ms":3},)"
      R"("mounts":[{"host":"/a","guest":"/b","mode":"rw"}],"secrets":["TOKEN"],"confinement":["kvm"]})"
      "\n"
      R"({"event":"exec","command":["true"],"exit_code":0})"
      "\r\n\n"
      R"({"event":"end","reason":"exit","exit_code":0,"lifetime_ms":1500,"writeback":"complete","error":"e"})",
      R"({"event":"file_out","path":"/w/\u202e","change":"added","size":3,"sha256":"0123456789abcdef"})"
      "\n"
      R"({"event":"file_withheld","path":"/w/.env","direction":"in","reason":"credential"})"
      "\n"
      R"({"event":"file_read","path":"/w/","certain":false,"inherited":true})"
      "\n"
      R"({"event":"limit","limit":"memory","reported_by":"guest"})"
      "\n{\"event\":\"cut",
      R"({"event":"dns","host":"a.test","decision":"deny"})"
      "\n"
      R"({"event":"connect","host":"::1","port":443,"decision":"allow","rule":"r","bytes_out":1,"bytes_in":null})"
      "\n"
      R"({"event":"secret_use","name":"TOKEN","host":"a.test","decision":"allow"})"
      "\n"
      R"({"event":"request","host":"a.test","method":"PUT","path":"/x","decision":"deny",)"
      R"("allow_with":"--allow-url 'PUT https://a.test/x'"})"
      "\n"
      R"({"event":"unknown"})"
      "\n"
      R"({"event":"start","version":2})",
  };
}

}  // namespace mayfly::fuzz
