// mayfly-peers: connects the gateway to the other replicas, and to nothing else. The gateway can name only a
// number, so one that is taken over still reaches no other address. gateway/cluster/peers.h has the
// questions.
#include <netinet/in.h>
#include <poll.h>
#include <resolv.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "gateway/cluster/peers.h"
#include "lib/base/owned.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "lib/base/version.h"
#include "lib/program/config_update.h"
#include "lib/rules/address.h"
#include "proxy/confinement.h"

// Without this, ldns defines a `bool` of its own.
#define HAVE_STDBOOL_H 1
#include <ldns/ldns.h>

namespace mayfly::gateway {
namespace {

using namespace std::chrono_literals;

constexpr int channel = STDIN_FILENO;

// Time for a lost SYN to be sent again once.
constexpr Duration connect_timeout = 2500ms;
constexpr Duration refresh_interval = 2s;

constexpr std::string_view usage =
    "Usage: mayfly-peers SRV_NAME | ADDRESS:PORT...\n\n"
    "Connects a gateway to the other replicas of its cluster. `mayfly serve` starts it.\n";

using PeerAddresses = std::map<unsigned, rules::Endpoint>;  // by replica

// The fields of an SRV record (RFC 2782).
constexpr std::size_t port_field = 2;
constexpr std::size_t target_field = 3;

std::string text_of(const ldns_rdf* field) {
  const Owned<char, free> text(field == nullptr ? nullptr : ::ldns_rdf2str(field));
  return text ? text.get() : "";
}

// Each SRV record of a headless Service names a pod of a StatefulSet. The pod's name ends in its number, and
// the answer has the pod's address too.
Result<PeerAddresses> read_service_records(std::string_view answer) {
  ldns_pkt* parsed = nullptr;
  if (::ldns_wire2pkt(&parsed, reinterpret_cast<const std::uint8_t*>(answer.data()), answer.size()) !=
      LDNS_STATUS_OK)
    return fail("the answer is malformed");
  const Owned<ldns_pkt, ldns_pkt_free> packet(parsed);
  std::map<std::string, rules::Address> addresses;
  for (std::size_t at = 0; const ldns_rr* record = ::ldns_rr_list_rr(::ldns_pkt_additional(parsed), at);
       ++at) {
    const ldns_rr_type type = ::ldns_rr_get_type(record);
    const auto address = rules::Address::parse(text_of(::ldns_rr_rdf(record, 0)));
    if (address && type == LDNS_RR_TYPE_A) addresses.emplace(text_of(::ldns_rr_owner(record)), *address);
  }
  PeerAddresses peers;
  for (std::size_t at = 0; const ldns_rr* record = ::ldns_rr_list_rr(::ldns_pkt_answer(parsed), at); ++at) {
    const std::string target = text_of(::ldns_rr_rdf(record, target_field)),
                      pod = target.substr(0, target.find('.'));
    const auto replica = parse_number<unsigned>(pod.substr(pod.rfind('-') + 1));
    const auto port = parse_number<std::uint16_t>(text_of(::ldns_rr_rdf(record, port_field)));
    if (replica && *replica < max_replicas && port && addresses.contains(target))
      peers[*replica] = {addresses.at(target), *port};
  }
  return peers;
}

Result<PeerAddresses> look_up_service(const std::string& name) {
  std::string answer(64 * KiB, '\0');
  const int size =
      ::res_search(name.c_str(), ns_c_in, ns_t_srv, reinterpret_cast<unsigned char*>(answer.data()),
                   static_cast<int>(answer.size()));
  if (size < 0) return fail("DNS has no SRV record for {}", name);
  return read_service_records(answer.substr(0, size));
}

// 0 if the socket has connected.
int outcome_of(const Fd& socket) {
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (wait_for(socket.get(), POLLOUT, Clock::now()))
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

class Dialer {
 public:
  explicit Dialer(PeerAddresses fixed) : peers_(std::move(fixed)) {}

  // On a thread of its own, so that slow DNS delays no request. While DNS fails, the last answer holds.
  [[noreturn]] void follow(const std::string& service) {
    for (std::string said;; ::poll(nullptr, 0, refresh_interval.count())) {
      auto found = look_up_service(service);
      if (!found && std::exchange(said, found.error().message) != found.error().message)
        report("mayfly-peers", found.error());
      const std::lock_guard lock(mutex_);
      if (found) peers_ = std::move(*found);
    }
  }

  // Until the channel closes.
  void serve() {
    for (;;) {
      std::vector<pollfd> fds{{channel, POLLIN}};
      Deadline next = no_deadline;
      for (const Attempt& attempt : attempts_) {
        fds.push_back({attempt.socket.get(), POLLOUT});
        next = std::min(next, attempt.deadline);
      }
      ::poll(fds.data(), fds.size(), poll_timeout(next));
      for (std::size_t at = 1; Attempt & attempt : std::exchange(attempts_, {})) {
        if (fds[at++].revents != 0 || Clock::now() >= attempt.deadline) {
          finish(attempt);
        } else {
          attempts_.push_back(std::move(attempt));
        }
      }
      if (fds[0].revents != 0 && !take_question()) return;
    }
  }

 private:
  struct Attempt {
    unsigned replica;
    rules::Endpoint peer;
    Fd socket;
    Fd reply;  // the socket that the answer goes to; none for a probe
    Deadline deadline = after(connect_timeout);
  };

  static void tell(const Fd& reply, std::string_view text, std::span<const int> sockets = {}) {
    (void)send_all(reply.get(), text, sockets, Clock::now());
  }

  bool take_question() {
    std::array<char, 16> text{};
    std::vector<Fd> replies;
    const auto size = receive_with_fds(channel, text, replies);
    if (!size || replies.size() != 1) return size != 0U;
    const std::string_view question(text.data(), *size);
    const std::lock_guard lock(mutex_);
    const unsigned replica = parse_number<unsigned>(question).value_or(UINT_MAX);
    if (question == members_question) {
      std::string all = "0";
      for (unsigned number = 1; !peers_.empty() && number <= peers_.rbegin()->first; ++number)
        all += fmt::format(",{}", number);
      tell(replies[0], all);
    } else if (!peers_.contains(replica)) {
      tell(replies[0], "it is not running");
    } else if (silent_.contains(replica) && silent_.at(replica) == peers_.at(replica)) {
      tell(replies[0], "its node is silent");
    } else {
      start(replica, peers_.at(replica), std::move(replies[0]));
    }
    // Nobody waits for a replica that was silent, but each question has it tried again.
    if (silent_.contains(replica) && peers_.contains(replica) &&
        std::ranges::count(attempts_, replica, &Attempt::replica) == 0)
      start(replica, peers_.at(replica), Fd());
    return true;
  }

  void start(unsigned replica, const rules::Endpoint& peer, Fd reply) {
    auto socket = peer.start_connecting();
    if (!socket) return tell(reply, socket.error().message);
    attempts_.push_back({replica, peer, std::move(*socket), std::move(reply)});
  }

  void finish(const Attempt& attempt) {
    const int error = outcome_of(attempt.socket);
    silent_.erase(attempt.replica);
    if (error == ETIMEDOUT || error == EHOSTUNREACH) silent_[attempt.replica] = attempt.peer;
    if (error == 0) return tell(attempt.reply, "connected", std::array{attempt.socket.get()});
    tell(attempt.reply, errno_text(error));
  }

  std::mutex mutex_;  // for peers_
  PeerAddresses peers_;
  PeerAddresses silent_;
  std::vector<Attempt> attempts_;
};

// Returns only if it cannot start.
Result<> run(const std::vector<std::string>& words) {
  const bool is_service = words.size() == 1 && words[0].find(':') == std::string::npos;
  PeerAddresses fixed;
  for (unsigned replica = 0; !is_service && replica < words.size(); ++replica) {
    const auto peer = rules::Endpoint::parse(words[replica]);
    if (!peer) return in_context("cluster.peers", peer.error());
    fixed[replica] = *peer;
  }
  std::signal(SIGPIPE, SIG_IGN);
  TRY(proxy::allow_descriptors(16 * KiB));
  TRY(proxy::confine({}));
  Dialer dialer(std::move(fixed));
  if (is_service) std::thread([&] { dialer.follow(words[0]); }).detach();
  dialer.serve();
  ::_exit(0);
}

}  // namespace
}  // namespace mayfly::gateway

int main(int argc, char** argv) {
  using namespace mayfly;
  const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  if (words == std::vector<std::string>{"--version"})
    return write_all(STDOUT_FILENO, "mayfly-peers " MAYFLY_VERSION "\n") ? 0 : 1;
  if (words.empty() || words[0].starts_with('-')) return write_all(STDOUT_FILENO, gateway::usage) ? 0 : 1;
  report("mayfly-peers", gateway::run(words).error());
  return 1;
}
