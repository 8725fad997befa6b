#include "tests/fuzz/target.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/unix_socket.h"

namespace mayfly::fuzz {

void broken(const char* property, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
  std::abort();
}

const std::string& scratch() {
  static const struct Folder {
    Folder() { EXPECT(::mkdtemp(path.data()) != nullptr); }
    ~Folder() { (void)remove_tree(path); }
    std::string path = "/dev/shm/mayfly-fuzz-XXXXXX";
  } folder;
  return folder.path;
}

Fd file_of(std::string_view bytes) {
  Fd file(::memfd_create("input", MFD_CLOEXEC));
  EXPECT(write_all_at(file.get(), bytes, 0));
  return file;
}

std::string output_of(const std::function<void()>& work, std::string_view input) {
  const Fd output = file_of("");
  EXPECT(::dup2(file_of(input).get(), STDIN_FILENO) >= 0 && ::dup2(output.get(), STDOUT_FILENO) >= 0);
  work();
  std::fflush(stdout);
  ::lseek(output.get(), 0, SEEK_SET);
  return read_to_end(output.get(), SIZE_MAX).value();
}

Fd socket_of(std::string_view bytes, Fd& peer) {
  auto ends = make_socket_pair().value();
  peer = std::move(ends.second);
  EXPECT(send_all(peer.get(), bytes));
  ::shutdown(peer.get(), SHUT_WR);
  return std::move(ends.first);
}

}  // namespace mayfly::fuzz

// Writes the seeds into the folder that $MAYFLY_FUZZ_SEEDS names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  std::signal(SIGPIPE, SIG_IGN);
  const char* folder = std::getenv("MAYFLY_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  for (int number = 0; const std::string& seed : mayfly::fuzz::seeds()) {
    EXPECT(mayfly::write_file(fmt::format("{}/seed-{}", folder, number++), seed));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  mayfly::fuzz::run(mayfly::fuzz::Input({data, size}));
  return 0;
}
