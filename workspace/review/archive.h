// A client's end of the archives that go into a sandbox and come out of it.
#pragma once

#include "workspace/workspace.h"

namespace mayfly {

// A tar of the host folder `request.path`, which is refused where a mount of it would be. What a mount would
// withhold by its name is in the tar as a FIFO, so that its content stays here and the sandbox's log can
// still name it. Adds to `request.include` what the other end needs to judge the same.
Result<Spool> tar_folder(const Home& home, ArchiveRequest& request);

// Adds a tar's entries to the host folder `request.path`, with write-back's guards. It replaces what is
// there, but for git's files. `guest` is the folder that they came from.
Result<WritebackReport> untar_into(const Home& home, const ArchiveRequest& request, const std::string& guest,
                                   const Spool& tar);

// An empty spool, for the caller to write to.
Result<Spool> make_spool(const Home& home);

}  // namespace mayfly
