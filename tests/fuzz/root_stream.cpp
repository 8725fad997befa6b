// What a guest sends at the end of `mayfly image build`, merged with a base image into a new disk.
#include <sys/stat.h>

#include "rootfs/import/commit.h"
#include "rootfs/root_records.h"
#include "tests/fuzz/stored_image.h"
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
  const Fd stream = file_of(std::string(root_stream_magic).append(input.rest()));
  const Fd written = file_of("");
  if (!merge_root_stream(base.disk.get(), read_pipe(stream.get()), written.get(), 64 * KiB)) return;

  ErofsReader disk(written.get());
  std::set<std::uint64_t> folders;
  check_folder(disk, disk.root().value(), folders);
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
