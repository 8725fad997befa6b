#include "rootfs/import/pull.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/process.h"
#include "base/store.h"
#include "base/text.h"
#include "rootfs/import/stream.h"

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

Result<> fetch(const std::string& ref, const Draft& draft, const ImageOptions& options, bool insecure) {
  const auto skopeo = find_program("skopeo");
  if (!skopeo) {
    return with_hint(fail("skopeo is not installed"),
                     "install it, or try: docker save IMAGE | mayfly image import -");
  }
  const Fd log = TRY(own(::memfd_create("skopeo", MFD_CLOEXEC), "cannot start skopeo"));
  // The draft folder is passed as a descriptor, because skopeo would split its path at any colon.
  Command command{.argv = {*skopeo, "--override-os=linux", "--override-arch=amd64", "copy", "--retry-times=2",
                           "--remove-signatures", "docker://" + without_redundant_tag(ref),
                           "oci:/proc/self/fd/3/layout:image"},
                  .fds = {-1, options.quiet ? -1 : STDERR_FILENO, log.get(), draft.folder()}};
  if (insecure) command.argv.emplace_back("--src-tls-verify=false");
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
  if (constexpr std::string_view scheme = "docker://"; ref.starts_with(scheme)) ref.erase(0, scheme.size());
  const std::string name = TRY(canonical_name(ref));
  if (options.name.empty()) options.name = name;
  const Draft draft = TRY(store.make_draft());
  const auto pull = [&]() -> Result<Names> {
    TRY(fetch(ref, draft, options, insecure || is_loopback_registry(ref)));
    return import_layout(store, draft, TRY(open_at(draft.folder(), "layout", O_RDONLY)), options);
  };
  auto names = pull();
  if (!names) return in_context("cannot pull " + ref, names.error());
  return names;
}

}  // namespace mayfly::rootfs
