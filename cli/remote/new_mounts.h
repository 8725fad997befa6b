// The mounts of sandboxes that are about to be asked for. A local pool takes care of them itself. For a
// gateway they are packed and sent from here, and what SandboxClient will need is kept.
#pragma once

#include "cli/remote/sent_folder.h"
#include "lib/policy/spec.h"
#include "workspace/workspace.h"

namespace mayfly::cli {

class NewMounts {
 public:
  // For a gateway, this takes what only concerns this machine's files out of the request's body, and puts the
  // disks in. `origin` is the target that describes the checkpoint or the sandbox that is copied, if one is.
  static Result<std::unique_ptr<NewMounts>> prepare(const PoolClient& pool, const Spec& spec, Json& body,
                                                    const std::optional<api::Target>& origin = {});
  explicit NewMounts(PoolClient pool) : pool_(std::move(pool)) {}
  // Removes what was kept, if no sandbox came of it.
  ~NewMounts();

  // Whether the sandboxes' logs are written on this machine.
  bool keeps_log() const { return folder_.has_value(); }
  // For each sandbox, once it exists.
  Result<> adopt(const std::string& sandbox);

 private:
  Result<> send(const Home& home, const WorkspaceSpec& asked, Json& body);
  Result<> find_origin(const Home& home, const WorkspaceSpec& asked, const api::Target& origin);

  const PoolClient pool_;
  std::optional<SentFolder> folder_;
  SentSettings settings_;
  bool is_adopted_ = false;
};

}  // namespace mayfly::cli
