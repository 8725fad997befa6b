// How the builder reads a Dockerfile and a .dockerignore.
#include "rootfs/dockerfile/ignore.h"
#include "rootfs/dockerfile/syntax.h"
#include "tests/unit/checks.h"

namespace mayfly::rootfs::dockerfile {
namespace {

TEST_CASE("a Dockerfile with a BOM, CRLF and continued lines is split into stages") {
  const Dockerfile file = must(Dockerfile::parse(
      "\xef\xbb\xbf"
      "ARG V=1\r\nFROM a AS Build\r\nRUN one \\\r\n# why\r\n  two\r\n\r\nFROM b\r\nCMD [\"x\"]\r\n"));
  REQUIRE(file.stages.size() == 2);
  CHECK(file.arguments.size() == 1);
  CHECK(file.stages[0].name == "build");
  CHECK(file.stages[0].steps.at(0).words == Words{"one", "two"});
  CHECK(file.stages[1].steps.at(0).is_list);
  CHECK(file.stages[1].steps.at(0).line == 8);
}

TEST_CASE("what the builder cannot do is refused with its line") {
  CHECK(fails_with(Dockerfile::parse("FROM a\nONBUILD RUN true\n"), "line 2"));
  CHECK(fails_with(Dockerfile::parse("RUN true\n"), "line 1"));
}

TEST_CASE("variables in a Dockerfile expand as in Docker's reference") {
  const Variables variables{{"SET", "a.b.c"}, {"EMPTY", ""}};
  const Expander expander{&variables};
  for (const auto& [text, wanted] : {std::pair<std::string, std::string>("$SET", "a.b.c"),
                                     {"'$SET'", "$SET"},
                                     {"\\$SET", "$SET"},
                                     {"${EMPTY:-x}", "x"},
                                     {"${EMPTY-x}", ""},
                                     {"${SET:+x}", "x"},
                                     {"${SET#*.}", "b.c"},
                                     {"${SET%%.*}", "a"}})
    CHECK(must(expander.word(text)) == wanted);
  CHECK(fails_with(expander.word("${ABSENT:?give it}"), "give it"));
  CHECK(fails_with(expander.word("\"open"), "not closed"));
}

TEST_CASE("the last rule of a .dockerignore that matches decides") {
  const IgnoreRules rules("# a comment\r\n**/*.log\r\nbuild\r\n!build/keep\r\n");
  CHECK(rules.judge("a/b/c.log").is_ignored);
  CHECK(rules.judge("build/other").is_ignored);
  CHECK(rules.judge("build").may_hold_exceptions);
  CHECK(!rules.judge("build/keep").is_ignored);
  CHECK(!rules.judge("src/build").is_ignored);
}

}  // namespace
}  // namespace mayfly::rootfs::dockerfile
