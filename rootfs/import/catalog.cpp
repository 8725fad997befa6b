#include "rootfs/import/catalog.h"

#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {
namespace {

struct Row {
  std::string name;
  std::string id;
  std::uint64_t size;
  ImageConfig config;
};

std::vector<Row> read_rows(const Home& home, const Install& install) {
  const std::vector<std::string> stored = ImageStore(home).names();
  std::set<std::string> names(stored.begin(), stored.end());
  for (const char* name : built_in_images) {
    if (exists(built_in_folder(install, name))) names.insert(name);
  }
  std::vector<Row> rows;
  for (const auto& name : names) {
    const auto image = open_image(home, install, name);
    if (!image) {
      report("mayfly image", image.error());
      continue;
    }
    std::uint64_t size = 0;
    for (const Fd& layer_file : image->disk.files) {
      if (struct stat status{}; ::fstat(layer_file.get(), &status) == 0) size += status.st_blocks * 512;
    }
    rows.push_back({name, image->id, size, image->config});
  }
  return rows;
}

std::string as_json(const std::vector<Row>& rows) {
  Json all = Json::array();
  for (const Row& row : rows)
    all.push_back({{"name", row.name},
                   {"id", row.id},
                   {"size", row.size},
                   {"config", Json::parse(encode_config(row.config))}});
  return dump_json(all) + "\n";
}

std::string as_table(const std::vector<Row>& rows) {
  std::size_t width = 4;
  for (const Row& row : rows) width = std::max(width, row.name.size());
  const auto line = [&](std::string_view name, std::string_view id, std::string_view size) {
    return fmt::format("{:{}}  {:12.12}  {}\n", name, width, id, size);
  };
  std::string table = line("NAME", "ID", "SIZE");
  for (const Row& row : rows) table += line(row.name, row.id, format_size(row.size));
  return table;
}

Result<std::vector<std::string>> names_for(const ImageStore& store, const std::string& ref) {
  const std::string name = TRY(canonical_name(ref));
  const std::vector<std::string> known = store.names();
  if (std::ranges::count(known, name) > 0) return std::vector{name};
  std::vector<std::string> names = known;
  std::erase_if(names, [&](const auto& other) { return !abbreviates(ref, store.id_of(other).value_or("")); });
  if (!names.empty()) return names;
  if (is_built_in(name)) return fail("the {} image is installed with Mayfly, and stays", name);
  if (known.empty()) return fail("there is no image named '{}'", ref);
  return with_hint(unknown_image(ref, known), "`mayfly image ls` lists them");
}

}  // namespace

std::string list_images(const Home& home, const Install& install, bool json) {
  const std::vector<Row> rows = read_rows(home, install);
  return json ? as_json(rows) : as_table(rows);
}

Result<std::vector<std::string>> remove_images(const ImageStore& store,
                                               const std::vector<std::string>& refs) {
  std::set<std::string> names;
  for (const auto& ref : refs) {
    const auto found = TRY(names_for(store, ref));
    names.insert(found.begin(), found.end());
  }
  for (const auto& name : names) TRY(store.remove(name));
  return std::vector(names.begin(), names.end());
}

}  // namespace mayfly::rootfs
