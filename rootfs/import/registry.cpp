#include "rootfs/import/registry.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/store/store.h"
#include "rootfs/import/export.h"
#include "rootfs/import/unpacker.h"

namespace mayfly::rootfs {
namespace {

// Drops the tag from "NAME:TAG@DIGEST", which skopeo refuses. Docker ignores the tag there too.
std::string without_redundant_tag(std::string ref) {
  const std::size_t at = ref.find('@');
  if (at == std::string::npos) return ref;
  const std::size_t colon = ref.find(':', ref.rfind('/', at) + 1);
  return colon < at ? ref.erase(colon, at - colon) : ref;
}

// skopeo's error: the last line of its log, without the `level=fatal msg="..."` around it.
std::string complaint(int log) {
  ::lseek(log, 0, SEEK_SET);
  const std::string text = read_to_end(log, MiB).value_or("");
  std::string_view line = trim(text);
  line.remove_prefix(line.rfind('\n') + 1);
  constexpr std::string_view start = "msg=\"";
  if (const auto at = line.find(start); at != std::string::npos && line.ends_with('"')) {
    line = line.substr(0, line.size() - 1).substr(at + start.size());
  }
  return line.empty() ? "skopeo failed" : std::string(line.substr(0, 1000));
}

// The draft's folder is passed as a descriptor, because skopeo would split its path at any colon.
constexpr const char* layout_in_draft = "oci:/proc/self/fd/3/layout";

struct Skopeo {
  // `output` takes what it prints.
  Result<> run(const Names& words, int output) const {
    const auto program = find_program("skopeo");
    if (!program) {
      return with_hint(fail("skopeo is not installed"),
                       "install it, or move the image as a file, with `import` and `export`");
    }
    const Fd log = TRY(make_memory_file("skopeo"));
    Command command{.argv = {*program, "--override-os=linux", "--override-arch=amd64"},
                    .fds = {-1, output, log.get(), draft.folder()}};
    command.argv.insert(command.argv.end(), words.begin(), words.end());
    Process process = TRY(Process::spawn(command));
    for (;;) {
      const auto status = process.wait(after(Duration(250)));
      if (status == 0) return {};
      if (status) return fail("{}", complaint(log.get()));
      if (status.error().errnum != ETIMEDOUT) return Failure(status.error());
      // A hostile registry must not fill the disk, so the download is measured while it runs.
      TRY(Budget(options.max_bytes).spend(space_used(draft.path())));
    }
  }

  // `side` is "src" or "dest": where the registry is.
  Result<> copy(const std::string& from, const std::string& to, const char* side) const {
    Names words{"copy", "--retry-times=2", "--remove-signatures", from, to};
    if (insecure) words.push_back(fmt::format("--{}-tls-verify=false", side));
    return run(words, options.quiet ? -1 : STDERR_FILENO);
  }

  // A list of digests in what `skopeo inspect` prints.
  Result<Names> inspect(const std::string& source, const char* flag, const char* pointer) const {
    const Fd output = TRY(make_memory_file("skopeo"));
    Names words{"inspect", "--retry-times=2", flag, source};
    if (insecure) words.emplace_back("--tls-verify=false");
    TRY(run(words, output.get()));
    ::lseek(output.get(), 0, SEEK_SET);
    const Json json = TRY(parse_json(TRY(read_to_end(output.get(), 16 * MiB))));
    const Json::json_pointer place(pointer);
    Names digests;
    if (!json.contains(place)) return digests;
    for (const Json& digest : json.at(place)) {
      const std::string text = digest.is_string() ? digest.get<std::string>() : "";
      // It becomes part of a path, so anything but hex could name some other file.
      if (!text.starts_with("sha256:") || !is_id(text.substr(7))) return Names();
      digests.push_back(text.substr(7));
    }
    return digests;
  }

  const Draft& draft;
  const ImageOptions& options;
  bool insecure;
};

// Makes an empty blob for each layer that is stored already. skopeo then does not fetch that blob, and the
// import never reads it.
Result<> stand_in_for_stored_layers(const Skopeo& skopeo, const ImageStore& store,
                                    const std::string& source) {
  std::vector<Layer> layers;
  for (auto& diff_id : TRY(skopeo.inspect(source, "--config", "/rootfs/diff_ids")))
    layers.push_back({.diff_id = std::move(diff_id)});
  const std::size_t stored = Unpacker(store.disks(), skopeo.draft, skopeo.options).find_stored(layers).second;
  if (stored == 0) return {};
  const Names digests = TRY(skopeo.inspect(source, "--no-tags", "/Layers"));
  if (digests.size() != layers.size()) return {};
  const std::string blobs = skopeo.draft.path() + "/layout/blobs/sha256/";
  TRY(make_directories(blobs));
  for (std::size_t at = 0; at < digests.size(); ++at)
    TRY(at < stored ? write_file(blobs + digests[at], "") : remove_tree(blobs + digests[at]));
  return {};
}

std::string without_scheme(std::string ref) {
  constexpr std::string_view scheme = "docker://";
  return ref.starts_with(scheme) ? ref.erase(0, scheme.size()) : ref;
}

}  // namespace

bool is_loopback_registry(std::string_view ref) {
  if (ref.find('/') == std::string::npos) return false;
  const auto parts = split(ref.substr(0, ref.find('/')), ':');
  if (parts.empty() || parts.size() > 2 || (parts.size() == 2 && !parse_number<std::uint16_t>(parts[1])))
    return false;
  const std::string host(parts[0]);
  in_addr address{};
  return host == "localhost" ||
         (::inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

Result<Names> pull_image(const ImageStore& store, std::string ref, ImageOptions options, bool insecure) {
  ref = without_scheme(std::move(ref));
  const std::string name = TRY(canonical_name(ref));
  if (options.name.empty()) options.name = name;
  const Draft draft = TRY(store.disks().make_draft());
  const Skopeo skopeo{draft, options, insecure || is_loopback_registry(ref)};
  const std::string source = "docker://" + without_redundant_tag(ref);
  const auto pull = [&]() -> Result<Names> {
    // A user repairs an image by pulling it again, so its stored layer files are checked first.
    if (const auto old = store.open_folder(store.folder_of(store.id_of(options.name).value_or("")), name))
      store.disks().drop_damaged_layer_files(old->disk);
    TRY(stand_in_for_stored_layers(skopeo, store, source));
    TRY(skopeo.copy(source, std::string(layout_in_draft) + ":image", "src"));
    return import_layout(store, draft, TRY(open_at(draft.folder(), "layout", O_RDONLY)), options);
  };
  auto names = pull();
  if (!names) return in_context("cannot pull " + ref, names.error());
  return names;
}

Result<> push_image(const ImageStore& store, const Image& image, std::string ref, const ImageOptions& options,
                    bool insecure) {
  ref = without_scheme(std::move(ref));
  TRY(canonical_name(ref));
  const Draft draft = TRY(store.disks().make_draft());
  const ImageOptions unbounded{.max_bytes = UINT64_MAX, .quiet = options.quiet};
  const auto pushed =
      write_layout(store.disks(), image, draft.path() + "/layout").and_then([&](const Names&) {
        return Skopeo{draft, unbounded, insecure || is_loopback_registry(ref)}.copy(
            layout_in_draft, "docker://" + ref, "dest");
      });
  if (!pushed) return in_context("cannot push to " + ref, pushed.error());
  return {};
}

}  // namespace mayfly::rootfs
