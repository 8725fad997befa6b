// A command's options. This keeps CLI11, which is slow to compile, to one file.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

using Words = std::vector<std::string>;

class Arguments {
 public:
  // `usage` is the whole line, such as "mayfly log [OPTIONS] [RUN]".
  Arguments(const std::string& usage, const std::string& description, const std::string& examples = "");
  ~Arguments();

  // `names` is "--long" or "-s,--long".
  void flag(const std::string& names, bool& target, const std::string& help);
  void option(const std::string& names, const std::string& value_name, std::string& target,
              const std::string& help);
  void options(const std::string& names, const std::string& value_name, Words& target,
               const std::string& help);

  void leave_out_of_help(const std::string& long_name);

  // Returns the operands, which may stand among the options. Prints the help and exits if asked for it.
  Result<Words> parse(const Words& words, std::size_t max_operands);

  // The same for a command to run, which starts after "--" or at the first word that is no option.
  Result<Words> parse_command(const Words& words);

 private:
  struct Parser;
  Result<Words> parse_options(const Words& words);

  std::unique_ptr<Parser> parser_;
};

}  // namespace mayfly
