// A later write-back takes only what is new.
#include "tests/unit/workspace/fixture.h"

namespace mayfly {
namespace {

bool sends(Fixture& f, const char* text) {
  REQUIRE(f.write_back().outcome == Writeback::complete);
  return f.last_stream.find(text) != std::string::npos;
}

TEST_CASE("what has come back is not sent again, unless its bytes have changed") {
  Fixture f;
  f.start();
  f.guest("mkdir d; echo FIRST >d/a; echo OTHER >b; chmod 4755 b; touch -r d/a ../stamp");
  CHECK(sends(f, "FIRST"));
  REQUIRE(f.write_back().outcome == Writeback::complete);
  CHECK((!sends(f, "FIRST") && !sends(f, "OTHER")));
  f.host("echo mine >b");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.logged("file_out").size() == 2);

  f.guest("echo LATER >d/a; touch -r ../stamp d/a");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat d/a b") == "LATER\nmine\n");
}

TEST_CASE("a file that has come back may gain names, before its own and after it") {
  Fixture f;
  f.start();
  f.guest("echo SHARED >m; ln m n");
  f.write_back();
  CHECK(!sends(f, "SHARED"));
  for (const char* name : {"a", "z"}) {
    f.guest(fmt::format("ln m {}", name));
    CHECK(f.write_back().outcome == Writeback::complete);
    CHECK(f.host(fmt::format("test m -ef {0}; test n -ef {0}; cat {0}", name)) == "SHARED\n");
  }
}

TEST_CASE("a single file is not sent again either") {
  Fixture f;
  f.host("echo old >notes");
  f.spec.mounts = {{f.source + "/notes", "/notes", true}};
  f.start();
  f.guest("echo NEWER >file");
  f.write_back();
  CHECK(!sends(f, "NEWER"));
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat notes") == "NEWER\n");
}

}  // namespace
}  // namespace mayfly
