// An object of a C library, with the function that frees it.
#pragma once

#include <memory>

namespace mayfly {

template <auto Free>
struct FreeWith {
  template <typename T>
  void operator()(T* object) const {
    Free(object);
  }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

}  // namespace mayfly
