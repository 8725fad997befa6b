// The messages of the requests that only a kept sandbox gets. They are part of agent/protocol.h's version.
#pragma once

#include <map>

#include "agent/protocol.h"

namespace mayfly::agent {

// Of each command's output, stdout and stderr together.
inline constexpr std::size_t kept_output_size = std::size_t{1} << 20;
inline constexpr std::size_t max_ended_commands = 256;

struct Attach {
  std::string id;
  std::uint64_t from = 0;  // in bytes of stdout and stderr together, in the order in which they were read
  bool follow = true;      // until the command ends; otherwise, up to where the output is now

  void fields(auto& visit) { visit(id, from, follow); }
};

enum class FileAction : std::uint32_t {
  stat = 0,
  list = 1,
  make_folder = 2,
  move = 3,
  remove = 4,
  watch = 5
};

struct FileRequest {
  FileAction action{};
  std::string path;
  std::string target;       // of a move
  std::string user;         // owns the folders that are made; empty for the sandbox's user
  std::uint32_t depth = 1;  // of a list
  bool recursive = false;   // of a removal or a watch
  bool follows = false;     // of a stat: it describes what a symlink leads to

  void fields(auto& visit) { visit(action, path, target, user, depth, recursive, follows); }
};

struct FileEntry {
  std::string path;
  std::uint32_t mode = 0;  // with the type
  std::uint64_t size = 0;
  std::int64_t modified_ms = 0;  // since 1970
  std::string owner;             // a name, or else the number
  std::string group;
  std::string target;  // of a symlink

  void fields(auto& visit) { visit(path, mode, size, modified_ms, owner, group, target); }
};

// After `overflow`, events were lost because the reader was too slow.
enum class FileChange : std::uint32_t {
  create = 0,
  write = 1,
  remove = 2,
  rename = 3,
  chmod = 4,
  overflow = 5
};

struct FileEvent {
  FileChange change{};
  std::string path;  // from the watched folder

  void fields(auto& visit) { visit(change, path); }
};

inline constexpr std::size_t max_contexts = 16;
inline constexpr std::size_t max_cell_output_size = std::size_t{16} << 20;

// The `results` frames of a cell form a stream of these, each encoded behind its size in 8 bytes.
// agent/python/kernel.py writes them.
struct CellOutput {
  enum class Type : std::uint32_t { display = 0, value = 1, exception = 2 } type{};
  // By MIME type, with images in base64. An exception has `name`, `value` and `traceback`.
  std::map<std::string, std::string> data;

  void fields(auto& visit) { visit(type, data); }
};

}  // namespace mayfly::agent
