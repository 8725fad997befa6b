// The images that a pool gets by itself: those that it pulls when a request asks for one, and those that it
// builds. mayfly-image does the work, so the pool reads no byte of an image.
#pragma once

#include <condition_variable>
#include <future>
#include <map>

#include "pool/config.h"
#include "rootfs/dockerfile/request.h"

namespace mayfly::pool {

// Any thread may call these.
class Images {
 public:
  // Both must outlive this.
  Images(const Host& host, const Config& config);

  // Pulls the image if it is missing and may be pulled. All who ask meanwhile wait for the same pull.
  Result<> fetch(const std::string& image, std::size_t tenants);

  // The most that a tenant's built images may take. With no tenant, the limit is for all other images,
  // including those that were pulled.
  std::uint64_t limit_for(const std::string& tenant, std::size_t tenants) const;

  // Fails as `forbidden` for an image that was built for another tenant, or that is a step of a build.
  static Result<> check_owner(const std::string& name, const std::string& tenant);

  // Passes on what the builder says, and returns its status. It ends early if `take` fails or the limit is
  // reached. Older images of the same owner are dropped, until all of its images fit in `room`.
  Result<int> build(const rootfs::dockerfile::Request& request, std::uint64_t room, const WaitLimit& limit,
                    const TakeBytes& take) const;

  // Ends every pull and build, and lets no other begin.
  void stop() const { signal_event(stop_.get()); }

 private:
  bool may_pull(const std::string& name) const;
  Result<> pull(const std::string& name, std::uint64_t room) const;
  Result<int> run(std::vector<std::string> words, int input, const WaitLimit& limit,
                  const TakeBytes& take) const;

  const Host& host_;
  const Config& config_;
  Fd stop_;
  std::mutex mutex_;
  std::condition_variable pull_ended_;
  std::size_t pulling_ = 0;
  std::map<std::string, std::shared_future<Result<>>> pulls_;
};

}  // namespace mayfly::pool
