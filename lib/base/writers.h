// Whether a file is being written.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <csignal>

namespace mayfly {

// Whether any process has this regular file open for writing, for which a read lease is refused. `file` is
// open for reading only. `if_anothers` is the answer for another user's file, of which that cannot be told.
inline bool is_open_for_writing(int file, bool if_anothers = false) {
  // A writer that comes during the lease raises a signal, and this one does no harm.
  ::fcntl(file, F_SETSIG, SIGURG);
  if (::fcntl(file, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN || (if_anothers && errno == EACCES);
  ::fcntl(file, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace mayfly
