// The pool's operator delete; pool/wiping.h says why.
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <new>

// NOLINTBEGIN(misc-new-delete-overloads): the library's own operator new calls malloc()
void operator delete(void* memory) noexcept {
  if (memory == nullptr) return;
  ::explicit_bzero(memory, ::malloc_usable_size(memory));
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept { ::operator delete(memory); }
// NOLINTEND(misc-new-delete-overloads)
