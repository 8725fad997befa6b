// What `mayfly image import` reads. A mutation would seldom get past a tar's checksums or an image's digests,
// so an input may also describe an archive, which is then written with the right ones.
#include <archive.h>
#include <archive_entry.h>

#include <array>

#include "lib/base/files.h"
#include "lib/base/owned.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "rootfs/import/import.h"
#include "tests/fuzz/stored_image.h"

namespace mayfly::fuzz {
namespace {

enum Form : std::uint8_t { raw_bytes, root_entries, image_members, form_count };

struct Entry {
  char type = 'f';
  std::string path;
  std::string data;  // a file's content, or a link's target
};

std::string make_tar(const std::vector<Entry>& entries) {
  const Fd file = file_of("");
  const Owned<archive, archive_write_free> tar(::archive_write_new());
  ::archive_write_set_format_pax_restricted(tar.get());
  ::archive_write_set_bytes_per_block(tar.get(), 0);
  ::archive_write_open_fd(tar.get(), file.get());
  for (const auto& [type, path, data] : entries) {
    const Owned<archive_entry, archive_entry_free> entry(::archive_entry_new());
    const mode_t kind = type == 'd' ? S_IFDIR : type == 'l' ? S_IFLNK : type == 'c' ? S_IFCHR : S_IFREG;
    ::archive_entry_set_pathname(entry.get(), path.c_str());
    ::archive_entry_set_mode(entry.get(), kind | 0755);
    if (type == 'l') ::archive_entry_set_symlink(entry.get(), data.c_str());
    if (type == 'h') ::archive_entry_set_hardlink(entry.get(), data.c_str());
    if (type == 'x') ::archive_entry_xattr_add_entry(entry.get(), data.c_str(), "v", 1);
    if (type == 'f') ::archive_entry_set_size(entry.get(), std::ssize(data));
    if (::archive_write_header(tar.get(), entry.get()) >= ARCHIVE_WARN && type == 'f')
      ::archive_write_data(tar.get(), data.data(), data.size());
  }
  ::archive_write_close(tar.get());
  ::lseek(file.get(), 0, SEEK_SET);
  return read_to_end(file.get(), SIZE_MAX).value();
}

// Each line is a letter for the type, a path, a space and the data.
std::string tar_of_lines(std::string_view text) {
  std::vector<Entry> entries;
  for (const auto line : split_lines(text)) {
    const auto space = line.find(' ', 1);
    if (space != std::string_view::npos)
      entries.push_back(
          {line[0], std::string(line.substr(1, space - 1)), std::string(line.substr(space + 1))});
  }
  return make_tar(entries);
}

// "$N" stands for the digest of the Nth member, and "#N" for its size.
std::string expand(std::string_view text, const std::vector<Entry>& members) {
  std::string expanded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t index = at + 1 < text.size() ? text[at + 1] - '0' : SIZE_MAX;
    if ((text[at] != '$' && text[at] != '#') || index >= members.size()) {
      expanded += text[at];
    } else {
      expanded +=
          text[at++] == '$' ? sha256(members[index].data) : std::to_string(members[index].data.size());
    }
  }
  return expanded;
}

// Each member is its content and then its name. Content that starts with '+' is a layer, as lines.
std::string tar_of_members(Input& input) {
  std::vector<Entry> members;
  while (!input.empty() && members.size() < 10) {
    const std::string_view content = input.part();
    members.push_back(
        {.data = content.starts_with('+') ? tar_of_lines(content.substr(1)) : expand(content, members)});
    members.back().path = expand(input.part(), members);
  }
  return make_tar(members);
}

}  // namespace

void run(Input input) {
  const int form = input.byte() % form_count;
  const std::string path = scratch() + "/input.tar";
  EXPECT(write_file(path, form == raw_bytes      ? std::string(input.rest())
                          : form == root_entries ? tar_of_lines(input.rest())
                                                 : tar_of_members(input)));
  const rootfs::ImageStore store({.data = scratch() + "/home"});
  EXPECT(make_directories(scratch() + "/home"));
  const auto names =
      rootfs::import_image(store, path, {.max_bytes = 256 * KiB, .quiet = true, .confines = false});
  for (const auto& name : names.value_or(rootfs::Names())) check_stored_image(store, name);
  EXPECT(list_directory(scratch()) == std::vector<std::string>{"home", "input.tar"});
  EXPECT(remove_tree(scratch() + "/home"));
}

std::vector<std::string> seeds() {
  const std::string lower =
      "dd \nfd/f text\nhh d/f\nll d\nfl/through link\ncnull \nxmarked user.a\nf../../up x\n";
  const std::string upper = "f.wh.h \nfd/.wh..wh..opq \nfd/new new\nlup ../..\nfup/input x\n";
  const std::string config =
      R"({"architecture":"amd64","os":"linux","config":{"Env":["A=1"],"Cmd":["sh"],"User":"1","WorkingDir":"/w"},)"
      R"("rootfs":{"type":"layers","diff_ids":["sha256:$0","sha256:$1"]}})";
  const std::string blobs = pack(image_members) + part("+" + lower) + part("blobs/sha256/$0") +
                            part("+" + upper) + part("blobs/sha256/$1") + part(config) +
                            part("blobs/sha256/$2");
  const auto descriptor = [](std::string_view type, int member) {
    return fmt::format(
        R"({{"mediaType":"application/vnd.oci.image.{0}","digest":"sha256:${1}","size":#{1}}})", type,
        member);
  };
  return {
      pack(raw_bytes) + tar_of_lines("ff text\nll f\n"),
      pack(root_entries) + lower,
      blobs +
          part(
              R"([{"Config":"blobs/sha256/$2","RepoTags":["a:1"],"Layers":["blobs/sha256/$0","blobs/sha256/$1"]}])") +
          "manifest.json",
      blobs +
          part(fmt::format(R"({{"schemaVersion":2,"config":{},"layers":[{},{}]}})",
                           descriptor("config.v1+json", 2), descriptor("layer.v1.tar", 0),
                           descriptor("layer.v1.tar", 1))) +
          part("blobs/sha256/$3") +
          part(fmt::format(R"({{"schemaVersion":2,"manifests":[{}]}})", descriptor("manifest.v1+json", 3))) +
          part("index.json") + part(R"({"imageLayoutVersion":"1.0.0"})") + "oci-layout",
  };
}

}  // namespace mayfly::fuzz
