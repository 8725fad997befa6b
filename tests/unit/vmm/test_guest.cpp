// The init of the VMM's test guests, beside busybox. It serves these vsock ports, and says READY
// on the console. Given arguments, it runs them instead. SIGUSR1 ends it, and so panics the kernel.
//
//   1000  runs one line with sh, which has the connection as its standard streams
//   1001  echoes until the host half-closes, then says how many bytes there were
//   1002  waits for one more round of the churn, then says "ROUNDS FAULTS"
//
// As /guest it has commands too: `dial PORT` joins its streams to a host port, and `churn DISK`
// sleeps, computes and writes for ever, checking every result. `vectors FILE` fills the widest vector
// registers there are, writes their name to FILE, spins, and removes FILE if one of them changes.
#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
// This needs <sys/socket.h> first.
#include <linux/vm_sockets.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

struct Churn {
  std::atomic<unsigned> rounds;
  std::atomic<unsigned> faults;
};

Churn& shared_churn() {
  const int file = open("/churn", O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, sizeof(Churn)) < 0) abort();
  return *static_cast<Churn*>(mmap(nullptr, sizeof(Churn), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

// Keeps its sums in vector registers for long enough that snapshots catch them there.
bool sums_correctly(unsigned seed) {
  using Pair = double __attribute__((vector_size(16)));
  constexpr double steps = 100'000;
  Pair sum = {1.0 * seed, -1.0 * seed};
  for (int i = 0; i < steps; ++i) {
    sum += Pair{1, 2};
    asm volatile("" : "+x"(sum));
  }
  return sum[0] == seed + steps && sum[1] == 2 * steps - seed;
}

// Round N fills block N % 16 with N, and reads back the block that it will overwrite next.
[[noreturn]] void churn(const char* path) {
  constexpr unsigned blocks = 16;
  alignas(4096) static std::array<std::uint32_t, 16384> block;
  constexpr ssize_t size = sizeof block;
  Churn& state = shared_churn();
  const int disk = open(path, O_RDWR | O_DIRECT);
  for (unsigned round = 0;; state.rounds = ++round) {
    bool good = usleep(10'000) == 0 && sums_correctly(round);
    block.fill(round);
    good &= pwrite(disk, block.data(), size, round % blocks * size) == size;
    good &= pread(disk, block.data(), size, (round + 1) % blocks * size) == size;
    for (const std::uint32_t word : block) good &= word == (round + 1 < blocks ? 0 : round + 1 - blocks);
    if (!good) ++state.faults;
  }
}

// The spin never leaves user mode, so a snapshot finds the registers in the CPU and not in memory.
// Each loop compares a register with the pattern that it was loaded from.
int hold_vectors(const char* path) {
  alignas(64) static std::array<std::uint8_t, 64> pattern;
  for (std::size_t i = 0; i < pattern.size(); ++i) pattern.at(i) = static_cast<std::uint8_t>(i + 1);
  const bool has_zmm = __builtin_cpu_supports("avx512f"), has_ymm = __builtin_cpu_supports("avx2");
  dprintf(open(path, O_WRONLY | O_CREAT, 0600), "%cmm", has_zmm ? 'z' : has_ymm ? 'y' : 'x');
  if (has_zmm) {
    asm volatile(
        "vmovdqa32 %0, %%zmm7; vmovdqa32 %0, %%zmm31; kxnorw %%k7, %%k7, %%k7;"
        "1: vpcmpeqd %0, %%zmm7, %%k1%{%%k7%}; vpcmpeqd %0, %%zmm31, %%k2%{%%k1%}; kortestw %%k2, %%k2; jc 1b"
        :
        : "m"(pattern)
        : "xmm7", "cc");
  } else if (has_ymm) {  // NOLINT(bugprone-branch-clone): it does not look into asm
    asm volatile("vmovdqa %0, %%ymm7; 1: vpxor %0, %%ymm7, %%ymm6; vptest %%ymm6, %%ymm6; jz 1b"
                 :
                 : "m"(pattern)
                 : "xmm6", "xmm7", "cc");
  } else {
    asm volatile("movdqa %0, %%xmm7; 1: movdqa %%xmm7, %%xmm6; pxor %0, %%xmm6; ptest %%xmm6, %%xmm6; jz 1b"
                 :
                 : "m"(pattern)
                 : "xmm6", "xmm7", "cc");
  }
  return unlink(path);
}

long copy(int from, int to) {
  static std::array<char, 65536> buffer;
  long total = 0;
  for (ssize_t count = 0; (count = read(from, buffer.data(), buffer.size())) > 0; total += count) {
    for (ssize_t done = 0, more = 0; done < count; done += more) {
      more = write(to, buffer.data() + done, count - done);
      if (more < 0) return total;
    }
  }
  return total;
}

int open_vsock(int (*attach)(int, const sockaddr*, socklen_t), unsigned cid, unsigned port) {
  const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = cid};
  const int vsock = socket(AF_VSOCK, SOCK_STREAM, 0);
  return attach(vsock, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? vsock : -1;
}

int dial(unsigned port) {
  const int host = open_vsock(connect, VMADDR_CID_HOST, port);
  if (host < 0) {
    perror("dial");
    return 1;
  }
  copy(STDIN_FILENO, host);
  shutdown(host, SHUT_WR);
  copy(host, STDOUT_FILENO);
  return 0;
}

void run_line(int client) {
  std::array<char, 2048> line{};
  for (char& byte : line) {
    if (read(client, &byte, 1) != 1 || byte == '\n') break;
  }
  line.back() = '\0';
  for (const int stream : {0, 1, 2}) dup2(client, stream);
  close(client);
  signal(SIGCHLD, SIG_DFL);
  execl("/bin/busybox", "sh", "-c", line.data(), nullptr);
}

void echo(int client) { dprintf(client, "%ld", copy(client, client)); }

void report_churn(int client) {
  static Churn& state = shared_churn();
  for (const unsigned seen = state.rounds; state.rounds == seen;) usleep(5'000);
  dprintf(client, "%u %u", state.rounds.load(), state.faults.load());
}

void serve(unsigned port, void (*handle)(int), bool forks) {
  const int listener = open_vsock(bind, VMADDR_CID_ANY, port);
  if (listen(listener, 64) < 0 || fork() != 0) return;
  for (;;) {
    const int client = accept(listener, nullptr, nullptr);
    if (!forks) {
      handle(client);
    } else if (fork() == 0) {
      handle(client);
      _exit(0);
    }
    close(client);
  }
}

void load_modules() {
  glob_t found{};
  if (glob("/modules/*", 0, nullptr, &found) != 0) return;
  for (std::size_t i = 0; i < found.gl_pathc; ++i) {
    if (syscall(SYS_finit_module, open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC), "", 0) < 0)
      perror(found.gl_pathv[i]);
  }
}

[[noreturn]] void init(char** command) {
  mount("dev", "/dev", "devtmpfs", 0, nullptr);
  mount("proc", "/proc", "proc", 0, nullptr);
  mount("sys", "/sys", "sysfs", 0, nullptr);
  load_modules();
  if (*command != nullptr) execv("/bin/busybox", command);
  signal(SIGCHLD, SIG_IGN);
  serve(1000, run_line, true);
  serve(1001, echo, true);
  serve(1002, report_churn, false);
  signal(SIGUSR1, [](int) { _exit(1); });
  dprintf(STDOUT_FILENO, "READY\n");
  for (;;) pause();
}

}  // namespace

int main(int argc, char** argv) {
  if (getpid() == 1) init(argv + 1);
  if (argc != 3) return 2;
  if (std::string_view(argv[1]) == "churn") churn(argv[2]);
  if (std::string_view(argv[1]) == "vectors") return hold_vectors(argv[2]);
  return dial(static_cast<unsigned>(strtoul(argv[2], nullptr, 10)));
}
