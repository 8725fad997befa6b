// What a client keeps of the mounts that it has sent to a gateway: the folder sent/KEY in its state folder.
// One serves a sandbox and all of its copies, which have KEY as their label `mayfly.mounts`.
//
//   base            the mounts as they were packed, and the first sandbox's settings
//   diskN           their disks
//   SANDBOX         a sandbox's settings, for as long as its last changes have not been fetched
//   SANDBOX.N.N     its records: see workspace/record_store.h
//
// Without this folder the changes on the server cannot be applied, so it stays until the server has none.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/remote/client.h"
#include "sandbox/mounts/waiting_changes.h"
#include "workspace/saved.h"

namespace mayfly::cli {

using workspace::SentBase;
using workspace::SentSettings;

// The folder is not removed while an object for it lives.
class SentFolder {
 public:
  static Result<SentFolder> create(const Home& home, const PoolClient& pool, SentBase base,
                                   const std::vector<MountDisk>& disks);
  // Fails as `not_found` if this state folder has none with the key.
  static Result<SentFolder> open(const Home& home, const std::string& key);
  static bool has_any(const Home& home);
  // By sandbox: the key of each that has settings here.
  static std::map<std::string, std::string> sandboxes(const Home& home);
  // Removes those that have not changed for `max_age`, if this pool is their server and has no use for them.
  // Adds to the bytes freed, and returns lines for stderr.
  static Words trim(const Home& home, const PoolClient& pool, Duration max_age, std::uint64_t& freed);

  const std::string& key() const { return key_; }
  const SentBase& base() const { return base_; }
  // To that address, and with the key that is in use now.
  bool was_sent_to(const PoolClient& pool) const;
  // One process at a time works on a sandbox's records. This waits for its turn, which lasts as the
  // descriptor does.
  Result<Fd> take_turn(const std::string& sandbox) const;
  Result<std::optional<SentSettings>> settings(const std::string& sandbox) const;
  // Gives the default log its name first.
  Result<> store(const std::string& sandbox, SentSettings& settings) const;
  Result<std::unique_ptr<Workspace>> open_workspace(const SentSettings& settings,
                                                    std::vector<workspace::Generation> lineage) const;
  void forget_settings(const std::string& sandbox) const;
  void forget_records(const std::string& sandbox) const;
  // If no sandbox here, and nothing on the server, has a use for it.
  void remove_if_unused(const PoolClient& pool) &&;

 private:
  SentFolder(Home home, std::string key);

  Home home_;
  std::string key_;
  std::string path_;
  Fd folder_;  // with a shared lock
  SentBase base_;
};

// The KEY of a sandbox or a checkpoint that the API has described; empty if it has none.
std::string sent_key_in(const Json& described);

}  // namespace mayfly::cli
