#include "rootfs/image_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/files.h"
#include "lib/base/json.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/store/store.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t max_name_length = 255;
constexpr std::size_t max_record_size = 16 * MiB;

// Keeps the order of its fields.
using OrderedJson = nlohmann::ordered_json;

std::string dump(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

// Ids are hashed over this, so its fields and their order must stay the same from release to release.
OrderedJson describe(const ImageConfig& config) {
  OrderedJson fields{{"env", config.env},
                     {"entrypoint", config.entrypoint},
                     {"cmd", config.cmd},
                     {"working_dir", config.working_dir},
                     {"user", config.user}};
  if (!config.shell.empty()) fields["shell"] = config.shell;
  if (!config.labels.empty()) fields["labels"] = config.labels;
  return fields;
}

Result<ImageRecord> decode_record(std::string_view text) {
  const Json json = TRY(parse_json(text));
  JsonObject fields(json);
  const auto format = fields.integer("format");
  if (format > image_format) {
    return with_hint(fail("it has format {}, and this release reads up to {}", *format, image_format),
                     "upgrade Mayfly, or import the image again");
  }
  fields.require({"format", "id", "config"});
  if (format > 1) fields.require({"disk"});
  ImageRecord record{.id = fields.text("id").value_or(""),
                     .disk = fields.text("disk").value_or(""),
                     .cache = fields.texts("cache")};
  if (!is_id(record.id)) fields.refuse("id", "expected 64 hex digits");
  TRY(fields.status());
  JsonObject config(*fields.find("config"), "config");
  record.config = {.env = config.texts("env"),
                   .entrypoint = config.texts("entrypoint"),
                   .cmd = config.texts("cmd"),
                   .working_dir = config.text("working_dir").value_or(""),
                   .user = config.text("user").value_or(""),
                   .shell = config.texts("shell"),
                   .labels = read_labels(config.find("labels"))};
  TRY(config.status());
  return record;
}

Result<ImageRecord> read_record(const std::string& folder) {
  const std::string path = folder + "/" + record_file;
  auto record = decode_record(TRY(read_file(path, max_record_size)));
  if (!record) return in_context(path, record.error());
  return record;
}

}  // namespace

Result<std::string> canonical_name(std::string_view name) {
  std::string_view rest = name;
  for (const std::string_view hub : {"docker.io/", "index.docker.io/", "library/"}) {
    if (rest.starts_with(hub)) rest.remove_prefix(hub.size());
  }
  if (rest.ends_with(":latest")) rest = rest.substr(0, rest.rfind(':'));
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-/:@").find(static_cast<char>(c)) != std::string::npos;
  };
  if (rest.empty() || rest.size() > max_name_length || !std::ranges::all_of(rest, is_allowed) ||
      std::isalnum(rest.front()) == 0) {
    return with_hint(fail("'{}' is not an image name", name.substr(0, 300)),
                     "a name starts with a letter or digit, goes on with those and . _ - / : @, and has at "
                     "most 255 characters");
  }
  return std::string(rest);
}

std::string tenant_of(std::string_view name) {
  if (!name.starts_with(built_prefix)) return "";
  name.remove_prefix(built_prefix.size());
  return name.starts_with("./") ? "" : std::string(name.substr(0, name.find('/')));
}

std::string full_reference(const std::string& canonical) {
  const std::size_t slash = canonical.find('/');
  if (slash == std::string::npos) return "docker.io/library/" + canonical;
  const std::string first = canonical.substr(0, slash);
  return first == "localhost" || first.find_first_of(".:") != std::string::npos ? canonical
                                                                                : "docker.io/" + canonical;
}

std::map<std::string, std::string> read_labels(const Json* object) {
  std::map<std::string, std::string> labels;
  if (object == nullptr || !object->is_object()) return labels;
  for (const auto& [key, value] : object->items()) {
    if (value.is_string()) labels[key] = value;
  }
  return labels;
}

std::string encode_config(const ImageConfig& config) { return dump(describe(config)); }

ImageRecord ImageRecord::of(const ImageConfig& config, const Disk& disk) {
  return {sha256(encode_config(config) + "\n" + disk.id), config, disk.id};
}

std::string ImageRecord::encode() const {
  OrderedJson fields{{"format", disk.empty() ? 1 : image_format}, {"id", id}, {"config", describe(config)}};
  if (!disk.empty()) fields.update({{"disk", disk}, {"cache", cache}});
  return dump(fields) + "\n";
}

Result<Image> ImageStore::open_folder(const std::string& folder, const std::string& name) const {
  ImageRecord record = TRY(read_record(folder));
  Disk disk =
      TRY(record.disk.empty()
              ? Disk::of_file(record.id, TRY(open_file(folder + "/" + disk_file, O_RDONLY)), disk_file)
              : disks_.open(record.disk));
  return Image{name, std::move(record.id), std::move(disk), std::move(record.config)};
}

std::string ImageStore::file_for(const char* folder, std::string name) const {
  std::ranges::replace(name, '/', '+');
  return fmt::format("{}/{}/{}", root_, folder, name);
}

Result<std::string> ImageStore::id_of(const std::string& name) const {
  std::string id(trim(TRY(read_file(file_for("names", name), KiB))));
  if (!is_id(id)) return fail("{} is damaged", file_for("names", name));
  return id;
}

std::vector<std::string> ImageStore::image_names_in(const char* folder) const {
  std::vector<std::string> names = names_in(root_ + "/" + folder);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  for (std::string& name : names) std::ranges::replace(name, '+', '/');
  return names;
}

Result<> ImageStore::publish(const ImageRecord& record, const std::vector<std::string>& names,
                             bool is_cached) const {
  // One record that could not be read would stop every later removal.
  const std::string text = record.encode();
  if (text.size() > max_record_size)
    return fail("the image's settings are over {}", format_size(max_record_size));
  if (const auto read = decode_record(text); !read) return in_context("the image's settings", read.error());
  const Fd lock = TRY(make_locked_directory(root_));
  for (const auto& folder : {root_ + "/names", root_ + "/cached", folder_of(record.id)})
    TRY(make_directories(folder));
  TRY(replace_file(folder_of(record.id) + "/" + record_file, text, 0444));
  TRY(flush_path(folder_of(record.id)));
  for (const auto& name : names) {
    TRY(is_cached ? write_file(file_for("cached", name), "") : remove_tree(file_for("cached", name)));
    TRY(replace_file(file_for("names", name), record.id + "\n"));
    ::unlink(file_for("unfinished", name).c_str());
  }
  return flush_path(root_ + "/names");
}

Result<> ImageStore::remove(const std::string& name) const {
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(check(::unlink(file_for("names", name).c_str()), "cannot remove the image '{}'", name));
  for (const char* folder : {"cached", "unfinished"}) ::unlink(file_for(folder, name).c_str());
  return {};
}

void ImageStore::touch(const std::string& name) const {
  ::utimensat(AT_FDCWD, file_for("cached", name).c_str(), nullptr, 0);
}

Result<std::set<std::string>> ImageStore::disks_of(const std::string& id) const {
  const auto record = read_record(folder_of(id));
  if (!record && record.error().errnum != ENOENT) return Failure(record.error());
  if (!record || record->disk.empty()) return std::set<std::string>();
  std::set<std::string> disks(record->cache.begin(), record->cache.end());
  disks.insert(record->disk);
  return disks;
}

std::set<std::string> ImageStore::files_of(const std::string& name) const {
  return disks_.files_of(disks_of(id_of(name).value_or("")).value_or(std::set<std::string>()));
}

std::vector<std::string> ImageStore::cached_names(std::set<std::string>& needed) const {
  std::multimap<std::pair<time_t, long>, std::string, std::greater<>> newest_first;
  for (const auto& name : names()) {
    if (struct stat mark{}; ::stat(file_for("cached", name).c_str(), &mark) == 0) {
      newest_first.emplace(std::pair(mark.st_mtim.tv_sec, mark.st_mtim.tv_nsec), name);
    } else {
      needed.merge(files_of(name));
    }
  }
  std::vector<std::string> cached;
  cached.reserve(newest_first.size());
  for (auto& [time, name] : newest_first) cached.push_back(std::move(name));
  return cached;
}

Uses ImageStore::cached_sizes() const {
  std::set<std::string> needed;
  std::set<std::pair<std::string, std::string>> counted;
  Uses sizes;
  for (const auto& name : cached_names(needed)) {
    const std::string tenant = tenant_of(name);
    for (const auto& path : files_of(name)) {
      if (!needed.contains(path) && counted.emplace(tenant, path).second) sizes[tenant] += space_used(path);
    }
  }
  return sizes;
}

Result<> ImageStore::trim_cached(const std::string& tenant, std::uint64_t max_bytes) const {
  const Fd lock = TRY(make_locked_directory(root_));
  std::set<std::string> counted;
  std::uint64_t used = 0;
  for (const auto& name : cached_names(counted)) {
    if (tenant_of(name) != tenant) continue;
    std::set<std::string> own = files_of(name);
    std::erase_if(own, [&](const std::string& path) { return counted.contains(path); });
    std::uint64_t size = 0;
    for (const auto& path : own) size += space_used(path);
    // One that could never fit does not push the others out.
    if (size <= max_bytes) used += size;
    if (size <= max_bytes && used <= max_bytes) {
      counted.merge(own);
      continue;
    }
    for (const char* folder : {"names", "cached"}) TRY(remove_tree(file_for(folder, name)));
  }
  return {};
}

Result<> ImageStore::keep_unfinished(const std::string& name, const std::vector<std::string>& disks) const {
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(make_directories(root_ + "/unfinished"));
  return write_file(file_for("unfinished", name), join(disks, "\n"));
}

void ImageStore::forget_failed_builds() const { (void)remove_tree(root_ + "/unfinished"); }

std::uint64_t ImageStore::collect_garbage() const {
  if (!exists(root_)) return 0;
  const auto lock = make_locked_directory(root_);
  if (!lock) return 0;
  std::uint64_t freed = disks_.sweep_drafts();
  // A name or a record that cannot be read might point at anything, so in that case nothing more is removed.
  const auto files = list_directory(root_ + "/names");
  if (!files && files.error().errnum != ENOENT) return freed;
  std::set<std::string> named;
  for (const auto& file : files.value_or(std::vector<std::string>())) {
    if (file.starts_with('.')) {
      freed += remove_and_measure(file_for("names", file));
    } else if (const auto id = id_of(file)) {
      named.insert(*id);
    } else {
      return freed;
    }
  }
  for (const auto& id : names_in(root_ + "/content")) {
    if (!named.contains(id)) freed += remove_and_measure(folder_of(id));
  }
  std::set<std::string> kept;
  for (const auto& id : named) {
    auto disks = disks_of(id);
    if (!disks) return freed;
    kept.merge(*disks);
  }
  for (const auto& name : image_names_in("unfinished")) {
    const std::string ids = read_file(file_for("unfinished", name)).value_or("");
    for (const auto id : split_lines(ids)) {
      if (is_id(id)) kept.emplace(id);
    }
  }
  return freed + disks_.sweep(std::move(kept));
}

}  // namespace mayfly::rootfs
