#include "emulator/order.h"

#include <cstring>

namespace mayfly::emulator {
namespace {

// Writer and Reader take the same calls, so that transfer() lists the fields once for both.
struct Writer {
  template <typename T>
  void plain(const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void size(const auto& sequence) { plain(sequence.size()); }
  void text(const std::string& value) {
    size(value);
    bytes += value;
  }

  std::string bytes;
};

struct Reader {
  void take(void* to, std::size_t count) {
    cut_short |= count > bytes.size();
    if (cut_short) return;
    std::memcpy(to, bytes.data(), count);
    bytes.remove_prefix(count);
  }
  template <typename T>
  void plain(T& value) {
    take(&value, sizeof value);
  }
  void size(auto& sequence) {
    std::size_t count = 0;
    plain(count);
    cut_short |= count > bytes.size();
    sequence.resize(cut_short ? 0 : count);
  }
  void text(std::string& value) {
    size(value);
    take(value.data(), value.size());
  }

  std::string_view bytes;
  bool cut_short = false;
};

void transfer(auto& coder, auto& order) {
  coder.plain(order.settings);
  for (auto* text : {&order.seed, &order.modules, &order.directory}) coder.text(*text);
  for (auto* list : {&order.command, &order.env}) {
    coder.size(*list);
    for (auto& text : *list) coder.text(text);
  }
  coder.size(order.mounts);
  for (auto& mount : order.mounts) {
    coder.text(mount.path);
    coder.plain(mount.kind);
    coder.plain(mount.is_file);
  }
  coder.size(order.aliases);
  for (auto& alias : order.aliases) {
    coder.text(alias.path);
    coder.text(alias.target);
  }
}

}  // namespace

std::string share_tag(std::size_t index) { return fmt::format("share{}", index); }

std::string encode(const Order& order) {
  Writer writer;
  transfer(writer, order);
  return std::move(writer.bytes);
}

Result<Order> decode_order(std::string_view bytes) {
  Order order;
  Reader reader{bytes};
  transfer(reader, order);
  if (reader.cut_short || !reader.bytes.empty()) return fail("the job arrived damaged");
  return order;
}

}  // namespace mayfly::emulator
