// Plain structures as the bytes that they are made of.
#pragma once

#include <span>
#include <string_view>
#include <type_traits>

namespace mayfly {

template <typename T>
std::string_view bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
std::span<char> writable_bytes_of(T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<char*>(&value), sizeof value};
}

}  // namespace mayfly
