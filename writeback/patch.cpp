#include "writeback/patch.h"

#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/lines.h"
#include "lib/base/text.h"

namespace mayfly::writeback {
namespace {

constexpr Duration max_git_time = std::chrono::minutes(10);

// Tabs, and a CR at a line's end, cannot hide or forge anything on a terminal.
std::string safe_line(std::string_view line) {
  const bool has_return = line.ends_with('\r');
  if (has_return) line.remove_suffix(1);
  std::string shown;
  for (const auto part : split(line, '\t')) shown.append(printable(part)).append("\t");
  shown.pop_back();
  return has_return ? shown + "\r" : shown;
}

bool is_safe(std::string_view text) {
  while (!text.empty()) {
    const auto line = text.substr(0, text.find('\n'));
    if (safe_line(line) != line) return false;
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return true;
}

// As git judges it.
bool is_binary(std::string_view content) { return content.substr(0, 8000).find('\0') != std::string::npos; }

// A path may hold a newline, which would otherwise start a command of the guest's choosing.
std::string in_quotes(std::string_view path) {
  std::string text = "\"";
  for (const unsigned char byte : path) text += fmt::format("\\{:03o}", byte);
  return text + "\"";
}

Result<> must_succeed(const Result<ScratchRepository::Answer>& answer) {
  if (!answer && answer.error().errnum == ENOENT)
    return with_hint(Failure(answer.error()), "a diff needs git on the host");
  if (!answer) return Failure(answer.error());
  return answer->ok ? Result<>() : fail("git: {}", answer->text);
}

// Nothing that steers a terminal gets past this, whatever git wrote.
Result<> copy_escaped(int from, int to) {
  LineSplitter lines(max_patch_file_bytes + 1);
  std::string chunk(256 * KiB, '\0');
  while (const std::size_t count = TRY(read_some(from, chunk))) {
    std::string shown;
    TRY(lines.feed({chunk.data(), count}, [&](std::string_view line) -> Result<> {
      shown.append(safe_line(line)).append("\n");
      return {};
    }));
    TRY(write_all(to, shown));
  }
  return {};
}

}  // namespace

Result<Patch> Patch::begin(const Staging& staging, bool escapes) {
  Patch patch;
  patch.staging_ = &staging;
  patch.escapes_ = escapes;
  patch.commands_ = TRY(open_at(staging.folder(), "patch-commands", O_RDWR | O_CREAT | O_EXCL));
  return patch;
}

Result<> Patch::add_version(const std::string& path, const FileVersion& version, std::string& tree) {
  TRY(write_all(commands_.get(), fmt::format("blob\nmark :{}\ndata {}\n", ++blobs_, version.content.size())));
  const char* mode = S_ISLNK(version.mode) ? "120000" : (version.mode & S_IXUSR) != 0 ? "100755" : "100644";
  tree += fmt::format("M {} :{} {}\n", mode, blobs_, in_quotes(path));
  return write_all(commands_.get(), version.content);
}

Result<bool> Patch::add(const std::string& path, const std::optional<FileVersion>& before,
                        const std::optional<FileVersion>& after) {
  const auto either = [&](const auto& holds) {
    return (before && holds(before->content)) || (after && holds(after->content));
  };
  const bool is_encoded = !escapes_ && !either(is_binary) && either(std::not_fn(is_safe));
  Trees& trees = is_encoded ? encoded_ : plain_;
  if (before) TRY(add_version(path, *before, trees[0]));
  if (after) TRY(add_version(path, *after, trees[1]));
  return is_encoded;
}

Result<> Patch::write_to(int output) {
  if (blobs_ == 0) return {};
  const std::array<std::pair<std::string, const Trees*>, 2> parts{
      {{"plain", &plain_}, {"encoded", &encoded_}}};
  for (const auto& [name, trees] : parts) {
    for (std::size_t side = 0; side < trees->size(); ++side) {
      TRY(write_all(commands_.get(), fmt::format("commit refs/heads/{}{}\ncommitter <> 0 +0000\ndata 0\n{}\n",
                                                 name, side, trees->at(side))));
    }
  }
  TRY(check(::lseek(commands_.get(), 0, SEEK_SET), "cannot read {}", staging_->path()));
  ScratchRepository scratch(*staging_, "", after(max_git_time));
  TRY(must_succeed(scratch.git({"-c", "pack.compression=0", "-c", "fastimport.unpackLimit=0", "-c",
                                "core.fsync=none", "fast-import", "--quiet", "--depth=0"},
                               commands_)));
  for (const auto& [name, trees] : parts) {
    if (trees->front().empty() && trees->back().empty()) continue;
    // `default` is the diff driver of every file that has no other, symlinks included.
    const char* setting = trees == &encoded_ ? "diff.default.binary=true" : "core.quotePath=true";
    TRY(must_succeed(scratch.git({"-c", setting, "diff-tree", "--patch", "--binary", "--find-renames",
                                  "--output=patch", name + "0", name + "1"})));
    TRY(copy_escaped(TRY(open_file(scratch.path() + "/patch", O_RDONLY)).get(), output));
  }
  return {};
}

}  // namespace mayfly::writeback
