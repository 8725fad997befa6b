// What a guest sends at the end of `mayfly image build`, merged with a base image into a new disk.
#include <sys/stat.h>

#include "rootfs/import/commit.h"
#include "rootfs/root_records.h"
#include "tests/fuzz/stored_image.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace rootfs;

Disk make_base() {
  Fd file = file_of("");
  ErofsWriter writer(file.get());
  EXPECT(writer.add_file("d/f", {}, "text") && writer.add_hard_link("h", "d/f") &&
         writer.add_file("f", {}, std::string(5000, 'f')) && writer.add_symlink("l", {}, "d") &&
         writer.add_special("p", {}, S_IFIFO) && writer.finish());
  return Disk::of_file("base", std::move(file), "base").value();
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
  static const Disk base = make_base();
  const Fd stream = file_of(std::string(root_stream_magic).append(input.rest()));
  Disk made = base.duplicate().value();
  made.files.push_back(file_of(""));
  made.map.files.emplace_back();
  ErofsWriter writer(made.files.back().get());
  EXPECT(writer.build_on(base));
  if (!merge_root_stream(base, read_pipe(stream.get()), writer, 64 * KiB)) return;
  made.map.size = writer.finish().value();
  made.map.extents = writer.extents();
  EXPECT(is_well_formed(made.map));

  ErofsReader disk(made);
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
