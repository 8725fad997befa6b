// The commands of a kept sandbox, running and ended, with the output that each keeps for later readers.
// Any thread may call anything here.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "agent/output_tail.h"

namespace mayfly::agent {

class TableEntry {
 public:
  TableEntry(std::string id, Fd adoption_event)
      : id_(std::move(id)), adoption_event_(std::move(adoption_event)) {}

  // It never waits for a reader.
  void add_output(Kind stream, std::string_view bytes);

  // From now until a reader leaves, is_ahead_of_reader() says when more output could be lost to it.
  void await_reader() { read_up_to_ = 0; }
  bool is_ahead_of_reader();

  // A host that adopts the command later gets `last_frame`, which says how it ended. Only the first call
  // counts.
  void end(std::string last_frame);

  // Readable when a new connection waits to take the place of the command's own, or an awaited reader has
  // moved.
  int adoption_event() const { return adoption_event_.get(); }
  Fd take_adopter();

 private:
  friend class CommandTable;

  void wake_readers() const;
  void move_reader(std::optional<std::uint64_t> offset);
  Result<> send_output(int socket, const Attach& request, int wake);

  const std::string id_;
  std::mutex mutex_;
  Fd adoption_event_;
  Fd adopter_;
  OutputTail output_;
  std::optional<std::uint64_t> read_up_to_;
  std::list<int> readers_;  // the events that they wait on
  std::optional<std::string> last_frame_;
};

class CommandTable {
 public:
  Result<std::shared_ptr<TableEntry>> add(const Exec& exec);

  Result<> attach(int socket, const Attach& request);
  Result<> adopt(int socket, const std::string& id);

 private:
  Result<std::shared_ptr<TableEntry>> find(const std::string& id);
  void trim();

  std::mutex mutex_;
  std::list<std::shared_ptr<TableEntry>> entries_;  // newest first
};

}  // namespace mayfly::agent
