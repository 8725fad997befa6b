// The jail's file system: its folder on the host, and the mounts that become the program's root.
#pragma once

#include <string>
#include <vector>

#include "jailer/entries.h"
#include "jailer/options.h"
#include "jailer/privileges.h"

namespace mayfly::jailer {

class Root {
 public:
  // Makes BASE/PROGRAM/ID/root and locks it against a second jail with the same id.
  static Result<Root> create(const Options& options);

  Result<> write_pid_file(pid_t pid);

  // Leaves the host's folder in place when this object goes.
  void keep() { entries_.keep(); }

  // In the jail's new mount namespace: mounts everything, and leaves no way back to the host's files.
  Result<> pivot_into(const Identity& owner) const;

  // The program's path inside.
  std::string program() const { return "/" + binds_.front().jail_path; }

 private:
  Result<> make_folder(const std::string& base, const std::string& id);
  Result<> make_mount_points(Entries& entries, int root) const;
  Result<Fd> mount_root(Entries& entries) const;
  Result<> mount_devices(Entries& entries, int root, const Identity& owner) const;

  Fd folder_;
  Entries entries_;
  std::string path_;
  std::vector<Bind> binds_;  // the program comes first
  bool sealed_ = false;
};

}  // namespace mayfly::jailer
