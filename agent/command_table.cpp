#include "agent/command_table.h"

#include <poll.h>

namespace mayfly::agent {
namespace {

// For all ended commands together. It comes out of the guest's memory.
constexpr std::size_t max_ended_output = 8 * kept_output_size;

}  // namespace

void TableEntry::wake_readers() const {
  for (const int event : readers_) signal_event(event);
}

void TableEntry::add_output(Kind stream, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  output_.add(stream == Kind::errors, bytes);
  wake_readers();
}

// Only half of the kept output may be unread. The other half is room for what is in the pipes when the
// command ends.
bool TableEntry::is_ahead_of_reader() {
  const std::lock_guard lock(mutex_);
  return read_up_to_ && output_.end() > *read_up_to_ + kept_output_size / 2;
}

// With the mutex held.
void TableEntry::move_reader(std::optional<std::uint64_t> offset) {
  if (!read_up_to_) return;
  read_up_to_ = offset ? std::max(offset, read_up_to_) : std::nullopt;
  if (adoption_event_) signal_event(adoption_event_.get());
}

void TableEntry::end(std::string last_frame) {
  const std::lock_guard lock(mutex_);
  if (last_frame_) return;
  if (adopter_) (void)write_all(adopter_.get(), last_frame);
  adopter_.reset();
  adoption_event_.reset();
  last_frame_ = std::move(last_frame);
  wake_readers();
}

Fd TableEntry::take_adopter() {
  const std::lock_guard lock(mutex_);
  clear_event(adoption_event_.get());
  return std::move(adopter_);
}

Result<> TableEntry::send_output(int socket, const Attach& request, int wake) {
  std::optional<std::uint64_t> stop;
  for (std::uint64_t offset = request.from; !stop || offset < *stop;) {
    std::unique_lock lock(mutex_);
    clear_event(wake);
    move_reader(offset);
    // Children that an ended command left behind may write for ever.
    if (!stop && (last_frame_ || !request.follow)) stop = output_.end();
    const OutputTail::Chunk chunk = output_.read(offset, max_chunk_size);
    lock.unlock();

    if (chunk.offset != offset) TRY(send_frame(socket, Kind::position, encode(chunk.offset)));
    offset = chunk.offset + chunk.bytes.size();
    if (!chunk.bytes.empty()) {
      TRY(send_frame(socket, chunk.is_error ? Kind::errors : Kind::output, chunk.bytes));
    } else if (!stop && wait_for(socket, POLLIN, {no_deadline, wake})) {
      return {};  // the host has hung up
    }
  }
  return send_frame(socket, Kind::done);
}

void CommandTable::trim() {
  std::size_t ended = 0;
  std::size_t bytes = 0;
  entries_.remove_if([&](const std::shared_ptr<TableEntry>& entry) {
    const std::lock_guard lock(entry->mutex_);
    if (!entry->last_frame_) return false;
    bytes += entry->output_.size();
    if (bytes > max_ended_output) entry->output_.forget();
    return ++ended > max_ended_commands;
  });
}

Result<std::shared_ptr<TableEntry>> CommandTable::add(const Exec& exec) {
  auto entry = std::make_shared<TableEntry>(exec.id, TRY(make_event()));
  if (exec.awaits_reader) entry->await_reader();
  const std::lock_guard lock(mutex_);
  trim();
  entries_.push_front(entry);
  return entry;
}

Result<std::shared_ptr<TableEntry>> CommandTable::find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : entries_) {
    if (entry->id_ == id) return entry;
  }
  return Failure(Error{.message = "the guest has forgotten the command " + id, .errnum = ENOENT});
}

Result<> CommandTable::attach(int socket, const Attach& request) {
  const auto entry = TRY(find(request.id));
  const Fd wake = TRY(make_event());
  std::unique_lock lock(entry->mutex_);
  const auto reader = entry->readers_.insert(entry->readers_.end(), wake.get());
  lock.unlock();
  auto sent = entry->send_output(socket, request, wake.get());
  lock.lock();
  entry->readers_.erase(reader);
  entry->move_reader(std::nullopt);
  return sent;
}

Result<> CommandTable::adopt(int socket, const std::string& id) {
  const auto entry = TRY(find(id));
  const std::lock_guard lock(entry->mutex_);
  if (entry->last_frame_) return write_all(socket, *entry->last_frame_);
  entry->adopter_ = TRY(duplicate(socket));
  signal_event(entry->adoption_event_.get());
  return {};
}

}  // namespace mayfly::agent
