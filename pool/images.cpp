#include "pool/images.h"

#include <poll.h>

#include <array>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "rootfs/image_store.h"
#include "sandbox/build_policy.h"

namespace mayfly::pool {
namespace {

constexpr std::size_t max_pulls = 4;
constexpr auto pull_timeout = std::chrono::minutes(30);
constexpr std::size_t max_complaint = 2 * KiB;

}  // namespace

Images::Images(const Host& host, const Config& config)
    : host_(host), config_(config), stop_(make_event().value_or(Fd())) {}

Result<> Images::check_owner(const std::string& name, const std::string& tenant) {
  const bool is_private = name.starts_with('@') || name.starts_with(rootfs::built_prefix);
  if (tenant.empty() || !is_private || name.starts_with(fmt::format("{}{}/", rootfs::built_prefix, tenant)))
    return {};
  return with_field(fail(ErrorKind::forbidden, "image: that image is not one of {}'s", tenant), "image");
}

bool Images::may_pull(const std::string& name) const {
  const std::string whole = rootfs::full_reference(name);
  return whole.find("..") == std::string::npos &&
         std::ranges::any_of(config_.pull_from,
                             [&](const std::string& place) { return whole.starts_with(place + "/"); });
}

Result<int> Images::run(std::vector<std::string> words, int input, const WaitLimit& limit,
                        const TakeBytes& take) const {
  Pipe output = TRY(make_pipe());
  words.insert(words.begin(), host_.install.file("mayfly-image"));
  Process process =
      TRY(Process::spawn({.argv = words, .fds = {input, -1, output.write_end.get()}, .new_session = true}));
  output.write_end.reset();
  const auto followed = [&]() -> Result<> {
    for (std::string chunk(16 * KiB, '\0');;) {
      std::array<pollfd, 3> fds{
          {{output.read_end.get(), POLLIN}, {stop_.get(), POLLIN}, {limit.cancel_event, POLLIN}}};
      ::poll(fds.data(), fds.size(), poll_timeout(limit.deadline));
      if (fds[1].revents != 0) return fail(ErrorKind::unavailable, "the pool is shutting down");
      if (fds[2].revents != 0 || Clock::now() >= limit.deadline)
        return fail(ErrorKind::timed_out, "it ran out of time");
      if (fds[0].revents == 0) continue;
      const std::size_t count = TRY(read_some(output.read_end.get(), chunk));
      if (count == 0) return {};
      TRY(take({chunk.data(), count}));
    }
  }();
  // The whole group is signalled, because it may hold skopeo or a build's step. A step then ends its sandbox
  // and its log.
  if (!followed) ::kill(-process.pid(), SIGTERM);
  TRY(followed);
  return process.wait();
}

Result<> Images::pull(const std::string& name, std::uint64_t room) const {
  std::string said;
  std::vector<std::string> words{"pull", "-q", fmt::format("--max-bytes={}", config_.image_quota), name};
  // An image that VMs are kept warm for is never dropped.
  const auto is_warm = [&](const WarmSpec& warm) { return rootfs::canonical_name(warm.image) == name; };
  if (std::ranges::none_of(config_.warm, is_warm)) words.push_back(fmt::format("--cache-size={}", room));
  const int status = TRY(run(words, -1, {after(pull_timeout), -1}, [&](std::string_view bytes) -> Result<> {
    said += bytes.substr(0, max_complaint - said.size());
    return {};
  }));
  if (status != 0)
    return with_field(fail(ErrorKind::invalid, "{}", trim(said.substr(0, said.find('\n')))), "image");
  if (rootfs::ImageStore(host_.home).id_of(name)) return {};
  return with_field(fail(ErrorKind::too_large, "{} does not fit in the pool's image_quota", name), "image");
}

Result<> Images::fetch(const std::string& image, std::size_t tenants) {
  const std::string name = rootfs::canonical_name(image).value_or("");
  if (!name.starts_with(rootfs::built_prefix) && (name.empty() || !may_pull(name))) return {};
  const auto is_missing = [&] {
    const auto found = rootfs::open_image(host_.home, host_.install, name);
    return !found && found.error().kind == ErrorKind::not_found;
  };
  rootfs::ImageStore(host_.home).touch(name);
  if (!may_pull(name) || !is_missing()) return {};

  std::promise<Result<>> promise;
  std::unique_lock lock(mutex_);
  const auto [entry, is_first] = pulls_.try_emplace(name, promise.get_future());
  const auto outcome = entry->second;
  if (is_first) {
    pull_ended_.wait(lock, [&] { return pulling_ < max_pulls; });
    ++pulling_;
    lock.unlock();
    // Another pull of it may have ended since it was looked for.
    promise.set_value(is_missing() ? pull(name, limit_for("", tenants)) : Result<>());
    lock.lock();
    --pulling_;
    pulls_.erase(name);
    pull_ended_.notify_one();
  }
  lock.unlock();
  return outcome.get();
}

std::uint64_t Images::limit_for(const std::string& tenant, std::size_t tenants) const {
  return Shares{config_.image_quota, tenants}.limit_for(tenant,
                                                        rootfs::ImageStore(host_.home).cached_sizes());
}

Result<int> Images::build(const rootfs::dockerfile::Request& request, std::uint64_t room,
                          const WaitLimit& limit, const TakeBytes& take) const {
  const int status = TRY(run({"dockerfile", fmt::format("--cache-size={}", room)},
                             TRY(file_of_request(request)).get(), limit, take));
  if (status != 0 || rootfs::ImageStore(host_.home).id_of(request.name)) return status;
  return fail(ErrorKind::too_large, "the image does not fit in {}", request.limit_name);
}

}  // namespace mayfly::pool
