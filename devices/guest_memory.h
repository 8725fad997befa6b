// Guest RAM as devices see it. Every access goes through a checked slice.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "devices/written_pages.h"

namespace mayfly::devices {

enum class GuestAddress : std::uint64_t {};

// RAM fills guest addresses from 0 up to the hole, and goes on after it.
inline constexpr std::uint64_t mmio_hole_start = std::uint64_t{3} << 30;
inline constexpr std::uint64_t mmio_hole_end = std::uint64_t{4} << 30;

// A view of one host mapping, which must be page-aligned and outlive it.
class GuestMemory {
 public:
  explicit GuestMemory(std::span<char> ram, WrittenPages* written = nullptr) : ram_(ram), written_(written) {}

  std::span<char> low() const { return ram_.first(std::min(ram_.size(), mmio_hole_start)); }
  std::span<char> high() const { return ram_.subspan(low().size()); }

  // Empty unless the whole range is guest RAM.
  std::optional<std::span<char>> slice(GuestAddress start, std::uint64_t size) const {
    const auto address = static_cast<std::uint64_t>(start);
    const bool is_high = address >= mmio_hole_end;
    const std::span<char> region = is_high ? high() : low();
    const std::uint64_t offset = is_high ? address - mmio_hole_end : address;
    // Keeps a guest's address out of the VMM's own memory. It subtracts, because offset + size could wrap.
    if (offset > region.size() || size > region.size() - offset) return std::nullopt;
    return region.subspan(offset, size);
  }

  // KVM sees only what the guest writes. Whoever else writes to a slice says so here, or a Diff snapshot
  // would lack the change.
  void note_write(std::span<const std::byte> bytes) const {
    if (written_ != nullptr) written_->add(bytes.data() - std::as_bytes(ram_).data(), bytes.size());
  }

 private:
  std::span<char> ram_;
  WrittenPages* written_;
};

}  // namespace mayfly::devices
