// What a guest sends at the end of `mayfly image build`, merged with a base image into a new disk.
#include <sys/stat.h>

#include <set>

#include "rootfs/import/commit.h"
#include "rootfs/import/erofs_reader.h"
#include "rootfs/root_records.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace rootfs;

Image make_base() {
  Image base{.disk = file_of("")};
  ErofsWriter writer(base.disk.get());
  EXPECT(writer.add_file("d/f", {}, "text") && writer.add_hard_link("h", "d/f") &&
         writer.add_file("f", {}, std::string(5000, 'f')) && writer.add_symlink("l", {}, "d") &&
         writer.add_special("p", {}, S_IFIFO) && writer.finish());
  return base;
}

// The disk must read back as a tree of plain names, in which no folder has two.
void check_folder(ErofsReader& disk, const ErofsReader::File& folder, std::set<std::uint64_t>& folders) {
  EXPECT(folders.insert(folder.nid).second);
  const std::string listing = disk.read_all(folder).value();
  const auto entries = erofs::decode_directory(listing).value();
  for (const auto& entry : entries) {
    if (entry.name == "." || entry.name == "..") continue;
    EXPECT(!entry.name.empty() && entry.name.find_first_of("/\0", 0, 2) == std::string::npos);
    const auto file = disk.find(folder, entry.name).value().value();
    EXPECT(file.links > 0 && file.attributes.mtime.tv_nsec < 1'000'000'000);
    if (file.type == S_IFDIR) {
      check_folder(disk, file, folders);
    } else {
      EXPECT(disk.read_all(file));
    }
  }
}

std::string record(RootKind kind, std::string_view name, mode_t type = 0, std::string_view text = "",
                   std::string_view data = "", std::string_view xattrs = "") {
  const auto size = [](std::string_view bytes) { return static_cast<std::uint32_t>(bytes.size()); };
  return pack(RootRecord{.kind = kind,
                         .mode = type | 0755,
                         .name_size = size(name),
                         .text_size = size(text),
                         .xattrs_size = size(xattrs),
                         .data_size = data.size()})
      .append(name)
      .append(text)
      .append(xattrs)
      .append(data);
}

}  // namespace

void run(Input input) {
  static const Image base = make_base();
  const ImageStore store({.data = scratch()});
  const Fd stream = file_of(std::string(root_stream_magic).append(input.rest()));
  if (!commit_image(store, base, read_pipe(stream.get()), {"new", 64 * KiB, true})) return;

  const Image image = open_image_folder(store.folder_of(store.id_of("new").value()), "new").value();
  ErofsReader disk(image.disk.get());
  std::set<std::uint64_t> folders;
  check_folder(disk, disk.root().value(), folders);
  store.collect_garbage();
}

std::vector<std::string> seeds() {
  using enum RootKind;
  const std::string root = record(folder, "", S_IFDIR), close = record(end, "");
  const std::string xattrs = erofs::encode_xattrs({{"user.a", "b"}}).value();
  return {
      root + record(base_folder, "d") + record(base_file, "f") + close + record(base_file, "h") +
          record(base_file, "f") + record(base_file, "l") + record(base_file, "p") + close,
      root + record(file, "f", S_IFREG, "", "data", xattrs) + record(hard_link, "g", 0, "/f") +
          record(file, "l", S_IFLNK, "f") + record(file, "c", S_IFCHR) + record(file, "f", S_IFIFO) + close,
      root + record(folder, "e", S_IFDIR, "/d") + record(alias, "f", S_IFREG, "", "new") + close +
          record(file, "e", S_IFREG) + record(base_file, "h") + close,
  };
}

}  // namespace mayfly::fuzz
