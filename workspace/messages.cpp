#include "workspace/messages.h"

#include "lib/base/bytes.h"
#include "lib/base/error_kind.h"
#include "lib/base/unix_socket.h"
#include "lib/base/wire.h"

namespace mayfly::workspace {
namespace {

// More than the limits on a mount and on a write-back allow.
constexpr std::uint64_t max_message_bytes = 2 * GiB;

bool is_sound(const Report& report) {
  return report.outcome <= Writeback::lost && report.obstacle <= Obstacle::no_room &&
         is_sound(report.changes);
}

bool is_sound(const JobReport& report) {
  return is_sound(report.changes) && std::ranges::all_of(report.manifest.nodes, [](const auto& entry) {
           return entry.second.kind <= Kind::special;
         });
}

bool is_sound(const Receipt& receipt) {
  const Allowance& allowance = receipt.allowance;
  // Another mount's write-back will use these reasons.
  const auto withholds = [](const auto& entry) { return is_kept_as_withheld(entry.second); };
  return std::ranges::all_of(receipt.withheld.by_name, withholds) &&
         std::ranges::all_of(receipt.withheld.by_hash, withholds) && allowance.bytes <= allowance.max_bytes &&
         allowance.hole_bytes <= max_hole_bytes;
}

bool is_sound(const Job& /*job*/) { return true; }
bool is_sound(const Answer& /*answer*/) { return true; }

}  // namespace

// A guest may have taken mayfly-writeback over, so its owner checks what it goes on to use.
bool is_sound(const Changes& changes) {
  const auto is_known = [](const std::optional<Node>& node) { return !node || node->kind <= Kind::special; };
  return std::all_of(changes.begin(), changes.end(), [&](const auto& entry) {
    const Change& change = entry.second;
    return (change.before || change.after) && is_known(change.before) && is_known(change.after) &&
           is_known(change.in_guest);
  });
}

Error Refusal::error() const {
  const bool is_callers = kind == ErrorKind::invalid || kind == ErrorKind::too_large;
  return {.message = message, .hint = hint, .kind = is_callers ? kind : ErrorKind::internal};
}

template <typename Message>
Result<> send_message(int socket, const Message& message, Deadline deadline) {
  const std::string bytes = wire::encode(message);
  TRY(send_all(socket, bytes_of(std::uint64_t{bytes.size()}), {}, deadline));
  return send_all(socket, bytes, {}, deadline);
}

template <typename Message>
Result<Message> receive_message(int socket, Deadline deadline) {
  std::uint64_t size = 0;
  TRY(read_exact(socket, writable_bytes_of(size), deadline));
  if (size > max_message_bytes) return fail("a message of write-back's is too large");
  std::string bytes;
  while (bytes.size() < size) {
    const std::size_t had = bytes.size();
    bytes.resize(std::min(size, had + MiB));
    TRY(read_exact(socket, std::span(bytes).subspan(had), deadline));
  }
  auto message = wire::decode<Message>(bytes);
  if (!message || !is_sound(*message)) return fail("a message of write-back's is malformed");
  return message;
}

template Result<> send_message(int, const Job&, Deadline);
template Result<> send_message(int, const Receipt&, Deadline);
template Result<> send_message(int, const Answer&, Deadline);
template Result<> send_message(int, const Changes&, Deadline);
template Result<> send_message(int, const Report&, Deadline);
template Result<> send_message(int, const JobReport&, Deadline);
template Result<JobReport> receive_message(int, Deadline);
template Result<Job> receive_message(int, Deadline);
template Result<Receipt> receive_message(int, Deadline);
template Result<Answer> receive_message(int, Deadline);
template Result<Changes> receive_message(int, Deadline);
template Result<Report> receive_message(int, Deadline);

std::string with_folder_mark(std::string_view path, bool is_folder) {
  return std::string(path) + (is_folder ? "/" : "");
}

std::pair<std::string_view, bool> split_folder_mark(std::string_view marked) {
  const bool is_folder = marked.ends_with('/');
  return {marked.substr(0, marked.size() - (is_folder ? 1 : 0)), is_folder};
}

bool is_kept_as_withheld(Reason reason) { return !describe(reason).phrase.empty(); }

bool delivers_any(const Changes& changes) {
  return std::ranges::any_of(changes, is_delivered, &Changes::value_type::second);
}

}  // namespace mayfly::workspace
