// Shell scripts that change a small tree at random, the same for each seed.
#pragma once

#include <fmt/core.h>

#include <array>
#include <random>
#include <string>

namespace mayfly {

class RandomEdits {
 public:
  explicit RandomEdits(unsigned seed, bool with_hard_links = true) : random_(seed), links_(with_hard_links) {}

  std::string operator()() {
    static constexpr std::array<const char*, 8> forms = {"mkdir -p {0}",   "mkdir -p {0}", "echo {1} >> {0}",
                                                         "echo {1} > {0}", "rm -r {0}",    "mv -T {0} {1}",
                                                         "ln -T {0} {1}",  "chmod 750 {0}"};
    std::string script = "set +e; exec 2>/dev/null;";
    for (int i = 0; i < 12; ++i) {
      const std::string edit = fmt::format(fmt::runtime(forms[random_() % forms.size()]), path(), path());
      if (links_ || !edit.starts_with("ln")) script += edit + ";";
    }
    return script + "true";
  }

 private:
  std::string path() {
    std::string text(1, "abc"[random_() % 3]);
    while (random_() % 2 == 0) text += std::string("/") + "abc"[random_() % 3];
    return text;
  }

  std::mt19937 random_;
  bool links_;
};

}  // namespace mayfly
