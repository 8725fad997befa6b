// Reads a Dockerfile into stages of instructions, and refuses all that the builder cannot do. It makes no
// system call.
#pragma once

#include <optional>

#include "lib/base/units.h"
#include "rootfs/dockerfile/words.h"

namespace mayfly::rootfs::dockerfile {

inline constexpr std::size_t max_dockerfile_bytes = MiB;
inline constexpr std::size_t max_instructions = 4096;

enum class Verb { from, arg, env, label, run, copy, add, workdir, user, shell, entrypoint, cmd, passed_over };

struct HereDocument {
  std::string mark;  // as it stands in the instruction, such as <<-"END"
  std::string name;
  std::string body;  // without leading tabs, if the mark has a hyphen
  bool expands = true;
};

// Its quotes and variables are still in it.
struct Instruction {
  // "line N: ", and the error.
  Failure blame(const Error& error) const;

  std::size_t line = 0;
  std::string text;  // all of it, on one line
  Verb verb = Verb::passed_over;
  Variables flags;
  std::string rest;      // after the flags
  bool is_list = false;  // the rest is a JSON array
  Words words;           // of the rest
  std::vector<HereDocument> documents;

  // Of ARG, ENV and LABEL. Only an ARG may have no value.
  std::vector<std::pair<std::string, std::optional<std::string>>> pairs;
};

struct Stage {
  Instruction from;
  std::string name;  // in lower case; may be empty
  std::vector<Instruction> steps;
};

struct Dockerfile {
  static Result<Dockerfile> parse(std::string_view bytes);

  char escape = '\\';
  std::vector<Instruction> arguments;  // the ARGs before the first FROM
  std::vector<Stage> stages;           // at least one
};

// For --chmod.
Result<std::uint32_t> parse_mode(const std::string& text);

bool is_url(std::string_view source);

}  // namespace mayfly::rootfs::dockerfile
