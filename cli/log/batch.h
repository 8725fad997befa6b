// The runs that `mayfly log --list` and `mayfly stats` are about: the options that choose them, and reading
// them from the state folder, from a pool, or from files.
#pragma once

#include <atomic>

#include "cli/log/run.h"
#include "cli/log/source.h"
#include "lib/log/selection.h"

namespace mayfly::cli {

class Batch {
 public:
  void declare(Arguments& arguments);

  // After parsing.
  bool is_narrowed() const { return !selection_.labels.empty() || !since_.empty() || looks_for_facts(); }
  const std::string& pool_option() const { return pool_option_; }

  // Each run comes once. With `files`, the runs are those in these files. Without `needs_files`, they may
  // lack the facts about files.
  using Take = std::function<Result<>(const LoggedRun&)>;
  Result<> read(const Words& files, bool needs_files, const Take& take);

 private:
  bool looks_for_facts() const { return !paths_.empty() || !hosts_.empty(); }
  Result<> check_options();
  Result<> read_file(const std::string& path) const;
  Result<std::vector<LoggedRun>> read_chosen(std::span<const LogSource> sources) const;
  Result<> read_runs(std::span<const LogSource> sources) const;
  Result<> read_pool(const PoolClient& pool, std::vector<LogSource>& here);
  Result<> read_all(const Words& files);
  bool is_chosen(LoggedRun& run) const;
  Result<> offer(LoggedRun& run) const { return is_chosen(run) ? take_(run) : Result<>(); }
  void find_paths(LoggedRun& run) const;

  RunSelection selection_;
  std::string since_, pool_option_;
  Words paths_, hosts_;
  Words host_paths_;  // what each of `paths_` names on this machine
  FileRecords files_ = FileRecords::none;
  Take take_;
  Home home_;
  bool has_pool_chosen_ = false;  // a pool has chosen among its runs, and left the others out
  std::set<std::string> live_in_pool_;
  mutable std::atomic<std::size_t> in_part_ = 0;  // the runs of which only a client's part was found
};

}  // namespace mayfly::cli
