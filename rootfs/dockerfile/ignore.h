// The rules of a .dockerignore file. It makes no system call.
#pragma once

#include "rootfs/dockerfile/words.h"

namespace mayfly::rootfs::dockerfile {

class IgnoreRules {
 public:
  explicit IgnoreRules(std::string_view bytes = "");

  struct Verdict {
    bool is_ignored = false;
    bool may_hold_exceptions = false;  // a rule with ! could match something beneath it
  };

  // The last rule that matches the path, or a folder above it, decides.
  Verdict judge(std::string_view path) const;

 private:
  struct Rule {
    Words names;
    bool is_exception;
  };

  std::vector<Rule> rules_;
};

}  // namespace mayfly::rootfs::dockerfile
