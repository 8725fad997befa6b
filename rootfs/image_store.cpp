#include "rootfs/image_store.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/store.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t max_name_length = 255;

bool is_id(std::string_view text) { return text.size() == 64 && from_hex(text); }

std::vector<std::string> entries_of(const std::string& folder) {
  return list_directory(folder).value_or(std::vector<std::string>());
}

std::string encode_texts(const std::vector<std::string>& texts) {
  std::vector<std::string> quoted(texts.size());
  std::ranges::transform(texts, quoted.begin(), quote_json);
  return "[" + join(quoted, ",") + "]";
}

Result<> decode_record(std::string_view text, Image& image) {
  const Json json = TRY(parse_json(text));
  JsonObject record(json);
  if (const auto format = record.integer("format"); format > image_format) {
    return with_hint(fail("it has format {}, and this release reads up to {}", *format, image_format),
                     "upgrade Mayfly, or import the image again");
  }
  record.require({"format", "id", "config"});
  image.id = record.text("id").value_or("");
  if (!is_id(image.id)) record.refuse("id", "expected 64 hex digits");
  TRY(record.status());
  JsonObject config(*record.find("config"), "config");
  image.config = {.env = config.texts("env"),
                  .entrypoint = config.texts("entrypoint"),
                  .cmd = config.texts("cmd"),
                  .working_dir = config.text("working_dir").value_or(""),
                  .user = config.text("user").value_or("")};
  return config.status();
}

Result<> flush_folder(const std::string& path) {
  const Fd folder = TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  if (::fsync(folder.get()) != 0 && errno != EINVAL) return fail_errno("cannot flush {}", path);
  return {};
}

std::uint64_t remove_and_measure(const std::string& path) {
  const std::uint64_t size = space_used(path);
  return remove_tree(path) ? size : 0;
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

// Ids are hashed over this text, so it must stay the same from release to release.
std::string encode_config(const ImageConfig& config) {
  return fmt::format(R"({{"env":{},"entrypoint":{},"cmd":{},"working_dir":{},"user":{}}})",
                     encode_texts(config.env), encode_texts(config.entrypoint), encode_texts(config.cmd),
                     quote_json(config.working_dir), quote_json(config.user));
}

std::string encode_record(const std::string& id, const ImageConfig& config) {
  return fmt::format("{{\"format\":{},\"id\":\"{}\",\"config\":{}}}\n", image_format, id,
                     encode_config(config));
}

Result<Image> open_image_folder(const std::string& folder, const std::string& name) {
  Image image{.name = name};
  const std::string record = folder + "/" + record_file;
  if (auto decoded = decode_record(TRY(read_file(record, 16 * MiB)), image); !decoded) {
    return in_context(record, decoded.error());
  }
  image.disk = TRY(open_file(folder + "/" + disk_file, O_RDONLY));
  return image;
}

Draft::~Draft() {
  if (lock_) (void)remove_tree(path_);
}

std::string ImageStore::name_file(std::string name) const {
  std::ranges::replace(name, '/', '+');
  return root_ + "/names/" + name;
}

Result<std::string> ImageStore::id_of(const std::string& name) const {
  std::string id(trim(TRY(read_file(name_file(name), KiB))));
  if (!is_id(id)) return fail("{} is damaged", name_file(name));
  return id;
}

std::vector<std::string> ImageStore::names() const {
  std::vector<std::string> names = entries_of(root_ + "/names");
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  for (std::string& name : names) std::ranges::replace(name, '+', '/');
  return names;
}

Result<Draft> ImageStore::make_draft() const {
  std::string path = root_ + "/drafts/" + random_hex(8);
  Fd lock = TRY(make_locked_directory(path));
  return Draft(std::move(path), std::move(lock));
}

Result<> ImageStore::publish(const std::string& folder, const std::string& id,
                             const std::vector<std::string>& names) const {
  const Fd lock = TRY(make_locked_directory(root_));
  for (const char* part : {"/content", "/names"}) TRY(make_directories(root_ + part));
  // Content that is there already is replaced file by file, so importing again mends a damaged image.
  TRY(make_directories(folder_of(id)));
  for (const char* file : {disk_file, record_file}) {
    const std::string path = folder_of(id) + "/" + file;
    TRY(check(::rename((folder + "/" + file).c_str(), path.c_str()), "cannot create {}", path));
  }
  TRY(flush_folder(folder_of(id)));
  for (const auto& name : names) TRY(replace_file(name_file(name), id + "\n"));
  return flush_folder(root_ + "/names");
}

Result<> ImageStore::remove(const std::string& name) const {
  const Fd lock = TRY(make_locked_directory(root_));
  TRY(check(::unlink(name_file(name).c_str()), "cannot remove the image '{}'", name));
  return {};
}

std::uint64_t ImageStore::collect_garbage() const {
  if (!exists(root_)) return 0;
  const auto lock = make_locked_directory(root_);
  if (!lock) return 0;
  std::uint64_t freed = 0;
  for (const auto& draft : entries_of(root_ + "/drafts")) {
    const std::string path = root_ + "/drafts/" + draft;
    const std::uint64_t size = space_used(path);
    if (remove_if_unlocked(path)) freed += size;
  }
  // A name that cannot be read might point at any content, so in that case no content is removed.
  const auto files = list_directory(root_ + "/names");
  if (!files) return freed;
  std::set<std::string> named;
  for (const auto& file : *files) {
    if (file.starts_with('.')) {
      freed += remove_and_measure(name_file(file));
    } else if (const auto id = id_of(file)) {
      named.insert(*id);
    } else {
      return freed;
    }
  }
  for (const auto& id : entries_of(root_ + "/content")) {
    if (!named.contains(id)) freed += remove_and_measure(folder_of(id));
  }
  return freed;
}

}  // namespace mayfly::rootfs
