// A Dockerfile and a .dockerignore, which a tenant or a stranger's repository may have written.
#include "rootfs/dockerfile/ignore.h"
#include "rootfs/dockerfile/syntax.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {

using namespace rootfs::dockerfile;

void run(Input input) {
  const std::string_view rules = input.part();
  (void)IgnoreRules(rules).judge("a/b/c.txt");
  const auto file = Dockerfile::parse(input.rest());
  if (!file) return;
  const Variables variables{{"A", "a/b.c"}, {"EMPTY", ""}};
  const Expander expander{&variables, file->escape};
  for (const Stage& stage : file->stages) {
    EXPECT(!stage.from.words.empty());
    for (const Instruction& step : stage.steps) {
      EXPECT(step.line > stage.from.line);
      EXPECT((step.verb != Verb::copy && step.verb != Verb::add) || step.words.size() > 1);
      for (const auto& word : step.words) (void)expander.word(word);
    }
  }
}

std::vector<std::string> seeds() {
  return {part("**/*.txt\n!a/b\n/[ab]/**\n") +
          "# escape=\\\nARG A=1\nFROM x:${A} AS b\nENV B=\"${A:-c} \\$d\" \\\n  C='e' D=${A##*/}\n"
          "RUN <<-'END' cat\n\tf\n\tEND\nCOPY --from=b --chmod=644 [\"g\", \"h\"]\nLABEL i j\nCMD [\"k\"]\n"};
}

}  // namespace mayfly::fuzz
