// Write-backs that merge edits to one file.
#include "lib/base/sha256.h"
#include "tests/unit/workspace/merging.h"

namespace mayfly {
namespace {

const std::string all_files = "find . -type f -printf '%p %m\\n' -exec cksum {} + | sort";

struct Live : Fixture {
  explicit Live(const std::string& script = "seq 9 > f") {
    spec.live = true;
    host(script);
    start();
  }

  std::string hosts(const std::string& name = "f") const { return host("paste -sd ' ' " + name); }
};

TEST_CASE("edits to different lines are merged again and again, and the log has what was written") {
  Live f;
  f.host("sed -i s/1/host/ f");
  f.guest("sed -i s/9/task/ f");
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.hosts() == "host 2 3 4 5 6 7 8 task\n");
  CHECK(f.logged("file_out", {"sha256"}) == Lines{"/work/f " + sha256(f.host("cat f"))});

  // The base is now what the guest sent, and after the refresh it is what that brought.
  f.guest("sed -i s/task/again/ f");
  converge(f, all_files);
  CHECK(f.hosts() == "host 2 3 4 5 6 7 8 again\n");
  f.host("sed -i /host/d f");
  f.guest("sed -i s/5/five/ f");
  converge(f, all_files);
  CHECK(f.hosts() == "2 3 4 five 6 7 8 again\n");
  CHECK_FALSE(exists(f.kept));
}

TEST_CASE("only a sync that asks for it merges, and it has the bases that plain ones left") {
  Fixture f;
  f.start();
  f.guest("seq 9 > tasks");
  f.write_back();
  f.host("seq 9 > hosts");
  must(f.refresh());
  f.host("sed -i 1d tasks hosts");
  f.guest("sed -i 9d tasks hosts");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.write_back({.merges = true}).outcome == Writeback::complete);
  CHECK(f.host("cat tasks hosts") == f.host("seq 2 8; seq 2 8"));
}

TEST_CASE("a true conflict keeps both versions, blocks nothing else, and clears by itself") {
  Live f("seq 9 | tee f g");
  f.host("sed -i s/5/host/ f g");
  f.guest("sed -i 's/5/task/; s/9/end/' f g; echo new > other");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::conflict);
  CHECK(mentions(report.notes, "whose version stays: /work/f, /work/g"));
  f.host("echo new > later");
  CHECK(must(f.refresh()).has_conflicts);
  CHECK(f.hosts() + f.host("cat other") == "1 2 3 4 host 6 7 8 9\nnew\n");
  CHECK(f.guest("grep task f; cat later") == "task\nnew\n");
  CHECK(f.host("cat " + f.kept + "/work/f") == f.guest("cat f"));

  f.host("sed -i s/host/task/ f; cp " + f.kept + "/work/g g");
  converge(f, all_files);
  CHECK(f.hosts() == "1 2 3 4 task 6 7 8 end\n");
}

TEST_CASE("modes, CRLF, a missing last newline and a single file are merged") {
  Live f("seq 9 | tee mode both; printf 'a\\0b' | tee bin nib; seq 9 | sed 's/$/\\r/' | head -c -2 > crlf");
  f.host("chmod 755 mode bin; chmod 600 both; sed -i 1d both crlf; printf 'x\\0' > nib");
  f.guest("sed -i 9d mode both; chmod u+x both nib; printf 'y\\0' > bin; sed -i s/9/z/ crlf");
  converge(f, all_files);
  CHECK(f.host("stat -c %a mode both bin nib") == "755\n700\n755\n744\n");
  CHECK(f.host("cat bin nib | tr '\\0' .; cat crlf") == "y.x.2\r\n3\r\n4\r\n5\r\n6\r\n7\r\n8\r\nz");
  CHECK(f.hosts("both") == "2 3 4 5 6 7 8\n");

  Fixture single;
  single.host("seq 9 > f");
  single.spec.mounts = {{single.source + "/f", "/work/f", true}};
  single.start();
  single.host("sed -i 1d f");
  single.guest("sed -i 9d file");
  CHECK(single.write_back({.merges = true}).outcome == Writeback::complete);
  CHECK(single.host("cat f") == single.host("seq 2 8"));
}

TEST_CASE("binary, large, deleted, twice added and guarded files are never merged") {
  Live f(
      "seq 9 | tee deleted edited .mcp.json; (seq 9000; printf '\\0\\n'; seq 9) > bin; seq 200000 > large");
  f.host("sed -i 1d bin large edited .mcp.json; rm deleted; echo host > added");
  f.guest("sed -i '$d' bin large deleted .mcp.json; rm edited; echo task > added");
  const std::string before = f.host(all_files);
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.host(all_files) == before);
  CHECK(withheld_out(f) == Lines{"/work/.mcp.json runs_unasked", "/work/added conflict", "/work/bin conflict",
                                 "/work/deleted conflict", "/work/edited conflict", "/work/large conflict"});
}

TEST_CASE("the oldest bases make room for new ones, and a missing base is a conflict") {
  Live f("true");
  f.guest("seq 150000 > old; touch -d @1 old");
  take_turn(f);
  f.guest("for n in 1 2 3 4; do seq 150000 > new$n; done");
  take_turn(f);
  f.host("sed -i 1d old new1");
  f.guest("sed -i '$d' old new1");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(withheld_out(f) == Lines{"/work/old conflict"});
  f.guest("rm new2 new3 new4; cp " + f.source + "/old old");
  take_turn(f);
  CHECK(f.host("find ../home/records -type f -size +2500k") == "");
}

TEST_CASE("a file that the host has open for writing waits, and at the end is a conflict") {
  Live f("seq 9 | tee f g read");
  Fd merged = must(open_file(f.source + "/f", O_WRONLY | O_APPEND));
  const Fd replaced = must(open_file(f.source + "/g", O_WRONLY));
  const Fd reader = must(open_file(f.source + "/read", O_RDONLY));
  must(write_all(merged.get(), "half"));
  f.guest("sed -i 1d f g read");
  const auto report = f.write_back();
  CHECK((report.has_deferred && report.outcome == Writeback::complete && report.notes.empty()));
  CHECK(f.logged("file_out") == Lines{"/work/read"});
  CHECK_FALSE(exists(f.kept));

  must(write_all(merged.get(), " done\n"));
  merged.reset();
  const auto last = f.write_back(last_write_back);
  CHECK((!last.has_deferred && last.outcome == Writeback::conflict));
  CHECK(f.hosts() + f.hosts("g") == "2 3 4 5 6 7 8 9 half done\n1 2 3 4 5 6 7 8 9\n");
  CHECK(exists(f.kept + "/work/g"));
}

TEST_CASE("a merge that is killed at any step is finished, and its result still reaches the guest") {
  for (const std::string step : {"journal", "fill", "record", "rename", "replace", "settle", "report"}) {
    CAPTURE(step);
    Live f;
    f.host("sed -i 1d f");
    f.guest("sed -i 9d f");
    write_back_with_kill(f, step + ":1");
    CHECK(f.logged("file_out", {"sha256"}) == Lines{"/work/f " + sha256(f.host("seq 2 8"))});
    f.guest("sed -i 8d f");
    converge(f, all_files);
    CHECK(f.hosts() == "2 3 4 5 6 7\n");
  }
}

}  // namespace
}  // namespace mayfly
