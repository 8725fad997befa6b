// Stands in for the VMM. Prints its arguments, then obeys one order a line and prints each result,
// which is a negated errno on failure. An order is a system call's number and its arguments
// (a word that is no number is passed as a string), or one of the names in obey().
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

void say(std::string line) {
  line += '\n';
  if (::write(STDOUT_FILENO, line.data(), line.size()) < 0) std::abort();
}

std::vector<std::string> read_order() {
  std::vector<std::string> words(1);
  for (char c = 0; ::read(STDIN_FILENO, &c, 1) == 1;) {
    if (c == '\n') return words;
    if (c == ' ') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return {};
}

long make_system_call(const std::vector<std::string>& words) {
  std::array<unsigned long, 7> values{};
  for (std::size_t i = 0; i < words.size(); ++i) {
    char* end = nullptr;
    values.at(i) = std::strtoul(words[i].c_str(), &end, 0);
    if (*end != '\0') values.at(i) = reinterpret_cast<unsigned long>(words[i].c_str());
  }
  return ::syscall(static_cast<long>(values[0]), values[1], values[2], values[3], values[4], values[5],
                   values[6]);
}

// A leading @ names an abstract socket.
long use_socket(int (*action)(int, const sockaddr*, socklen_t), const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = path.copy(address.sun_path, sizeof address.sun_path - 1);
  if (path[0] == '@') address.sun_path[0] = '\0';
  return action(::socket(AF_UNIX, SOCK_STREAM, 0), reinterpret_cast<const sockaddr*>(&address),
                static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size));
}

long call_as_i386(long number) {
  asm volatile("int $0x80" : "+a"(number) : : "memory");
  return number;
}

[[noreturn]] void wait_forever() {
  for (;;) ::poll(nullptr, 0, -1);
}

long grow_heap(std::size_t mebibytes) {
  const std::vector<std::string> small(mebibytes * 512, std::string(1024, 'x'));
  const std::string large(mebibytes << 19, 'x');
  return static_cast<long>((small.size() * 1024 + large.size()) >> 20);
}

long obey(const std::vector<std::string>& words) {
  const std::string& order = words[0];
  if (order == "connect") return use_socket(::connect, words.at(1));
  if (order == "bind") return use_socket(::bind, words.at(1));
  if (order == "i386") return call_as_i386(std::stol(words.at(1)));
  if (order == "allocate") return grow_heap(std::stoul(words.at(1)));
  if (order == "abort") std::abort();
  if (order != "catch") return make_system_call(words);
  return std::signal(std::stoi(words.at(1)), [](int number) { ::_exit(number); }) == SIG_ERR ? -1 : 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::string arguments = argv[0];
  for (int i = 1; i < argc; ++i) arguments += std::string("|") + argv[i];
  say(arguments);
  if (arguments.ends_with("|linger")) wait_forever();
  for (auto words = read_order(); !words.empty(); words = read_order()) {
    if (words[0] == "thread") {
      std::thread([] {
        say("0");
        wait_forever();
      }).detach();
      continue;
    }
    const long result = obey(words);
    say(std::to_string(result == -1 ? -errno : result));
  }
}
