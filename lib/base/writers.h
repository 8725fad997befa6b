// Whether a file is being written.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <csignal>

namespace mayfly {

// Whether any process has this regular file open for writing, for which a read lease is refused. `file` is
// open for reading only. False also where that cannot be told, as for another user's file.
inline bool is_open_for_writing(int file) {
  // A writer that comes during the lease raises a signal, and this one does no harm.
  ::fcntl(file, F_SETSIG, SIGURG);
  if (::fcntl(file, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  ::fcntl(file, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace mayfly
