// The steps of a build that change the disk, each taken from the cache if it is there.
#pragma once

#include "rootfs/dockerfile/copy.h"
#include "rootfs/dockerfile/request.h"
#include "rootfs/dockerfile/syntax.h"
#include "rootfs/import/new_image.h"

namespace mayfly::rootfs::dockerfile {

struct Run {
  Words argv;
  Words env;
  std::string user;
  std::string workdir;
  void fields(auto& visit) { visit(argv, env, user, workdir); }
};

struct CopyStep {
  Copy copy;
  const Instruction* instruction = nullptr;    // named in an error; null for the current instruction
  std::vector<std::unique_ptr<Source>> disks;  // that it reads from
};

class Steps {
 public:
  Steps(const ImageStore& store, const Draft& draft, const Request& request)
      : store_(store), draft_(draft), request_(request) {}

  Result<Disk> run(const Disk& base, const Run& run);
  // All of them make one layer.
  Result<Disk> copy(const Disk& base, std::span<const CopyStep> copies);

  // The tree in a tar; empty if the file is not a tar.
  Result<std::optional<Disk>> unpack(const Blob& blob);

  // The disks of all steps so far.
  const Words& made() const { return made_; }

  void say(std::string_view line) const;

 private:
  Result<Disk> take(const Disk& base, const std::string& step, const std::function<Result<Disk>()>& make);
  Result<> keep(const Disk& disk);
  Result<Disk> run_in_sandbox(const Disk& base, const Run& run) const;

  const ImageStore& store_;
  const Draft& draft_;
  const Request& request_;
  const ImageOptions options_{.max_bytes = request_.max_bytes, .quiet = true};
  Budget budget_{request_.max_bytes, request_.limit_name.c_str()};
  Words made_;
};

}  // namespace mayfly::rootfs::dockerfile
