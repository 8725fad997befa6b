// A Dockerfile's words: their quotes, escapes and variables, as Docker's reference describes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::rootfs::dockerfile {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// Splits at blanks outside quotes and braces. The words keep their quotes and escapes.
Words split_words(std::string_view text, char escape);

// Bounds the sum of what a Dockerfile expands to, against a short one that repeats long values.
class TextBudget {
 public:
  Result<> spend(std::size_t bytes);

 private:
  std::size_t spent_ = 0;
};

struct Expander {
  // Takes quotes and escapes off, and puts variables in.
  Result<std::string> word(std::string_view text) const;

  // For a here-document, in which quotes are plain text.
  Result<std::string> document(std::string_view text) const;

  // If this is null, only the syntax is checked: every variable is empty, and ${NAME?} does not fail.
  const Variables* variables = nullptr;
  char escape = '\\';
  TextBudget* budget = nullptr;  // pays for the variables' values
};

}  // namespace mayfly::rootfs::dockerfile
