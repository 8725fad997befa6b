// A host folder, its workspace, and a stand-in for the guest: the disks unpacked into plain folders.
#pragma once

#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/unit/checks.h"
#include "workspace/workspace.h"

namespace mayfly {

using Lines = std::vector<std::string>;

class Fixture {
 public:
  // Mounts an empty folder, `source`, writable at /work.
  Fixture();

  // Each runs a script with `sh -e` and returns its output: in `source`, or in what the guest sees of a disk.
  std::string host(const std::string& script) const;
  std::string guest(const std::string& script, std::size_t disk = 0) const;

  Result<> try_start();
  void start() { must(try_start()); }

  // Runs the real scanner on the stand-in.
  WritebackReport write_back(const SyncRequest& request = {});
  std::string last_stream;     // what that sent for the first disk
  std::string all_streams;     // all that the stand-in has sent
  bool has_old_agent = false;  // it leaves nothing out
  // The notes of a last write-back.
  Lines end();
  WritebackReport write_back_stream(const std::string& stream, Deadline deadline = no_deadline);

  // The patch is saved as ../patch, and its notes are returned.
  Result<Lines> diff(const DiffRequest& request = {});
  Lines save_patch(const Spool& patch) const;

  // Runs the agent's real updater on the stand-in. `meanwhile` is a script that runs before each update.
  Result<RefreshReport> refresh(const RefreshRequest& request = {}, const std::string& meanwhile = "true");

  // As `mayfly cp` does after it has put a file there.
  void note_upload(const std::string& guest_path, const std::string& sha256);
  // Of the stand-in's root; and into it. Each tar is ../tar.
  Result<Lines> get_archive(const ArchiveRequest& request);
  Result<Lines> put_archive(const ArchiveRequest& request);

  // What the next run, or `mayfly gc`, does about an interrupted write-back. Returns its notes.
  Lines clear_up() const;

  // For each record of this event since start(), its path and these fields, with spaces between; sorted.
  Lines logged(const std::string& event, const Lines& fields = {}) const;

  // Every entry under a folder, with its type, mode and content.
  std::string listing(const std::string& path) const;

  TempFolder folder;
  std::string source = folder / "source";
  std::string kept = folder / "home/kept/box";
  std::string withheld = kept + "-withheld";
  std::function<Result<>()> check_disks = [] { return Result<>(); };
  Home home{folder / "home", folder / "home/cache", folder / "home/run"};
  WorkspaceSpec spec;
  std::unique_ptr<Workspace> workspace;

 private:
  std::string layer(const std::string& name, std::size_t disk) const;

  class StandIn;
  Result<std::string> update(std::size_t disk, const Spool& steps) const;

  std::unique_ptr<BoundaryLog> log_;
  workspace::GuestHistory history_;
};

bool mentions(const Lines& notes, std::string_view words);

}  // namespace mayfly

template <>
struct doctest::StringMaker<mayfly::Lines> {
  static String convert(const mayfly::Lines& lines);
};
