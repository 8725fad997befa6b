#include "gateway/cluster/peers.h"

#include <poll.h>

#include <array>

#include "gateway/connections.h"
#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly::gateway {
namespace {

using namespace std::chrono_literals;

constexpr Duration answer_timeout = 20s;

// A stream from a replica whose node has died ends after this long.
constexpr Duration silence_timeout = 6s;

// What OpenSSL's callbacks need and find out, for as long as a handshake lasts.
struct Handshake {
  unsigned give_key(unsigned char* into, unsigned room) const {
    if (key.size() > room) return 0;
    std::ranges::copy(key, into);
    return static_cast<unsigned>(key.size());
  }

  const std::string& key;
  std::string name;  // REPLICA/TENANT; the server starts with only REPLICA/
};

Handshake& handshake_of(SSL* session) { return *static_cast<Handshake*>(SSL_get_app_data(session)); }

unsigned offer_key(SSL* session, const char*, char* name, unsigned name_room, unsigned char* key,
                   unsigned room) {
  const Handshake& handshake = handshake_of(session);
  name[handshake.name.copy(name, name_room - 1)] = '\0';
  return handshake.give_key(key, room);
}

// An address that was another replica's a moment ago must not get that one's requests.
unsigned find_key(SSL* session, const char* name, unsigned char* key, unsigned room) {
  Handshake& handshake = handshake_of(session);
  if (name == nullptr || !std::string_view(name).starts_with(handshake.name)) return 0;
  handshake.name = name;
  return handshake.give_key(key, room);
}

Result<proxy::TlsContext> make_context(const SSL_METHOD* method) {
  proxy::TlsContext context = TRY(proxy::make_tls_context(method));
  // A key that a callback gives goes only with a suite that uses SHA-256.
  if (SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) != 1 ||
      ::SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256") != 1)
    return proxy::fail_openssl("cannot set up TLS between replicas");
  return context;
}

Result<> shake_hands(proxy::Stream& stream, SSL_CTX* context, Handshake& handshake, void (*take_side)(SSL*),
                     Deadline deadline) {
  proxy::TlsSession owner(::SSL_new(context));
  SSL* session = owner.get();
  if (!owner || ::SSL_set_fd(session, stream.fd()) != 1) return hung_up();
  SSL_set_app_data(session, &handshake);
  take_side(session);
  TRY(stream.start_tls(std::move(owner)));
  TRY(stream.finish_handshake(deadline));
  // A stranger could answer with a certificate in place of the key.
  if (::SSL_session_reused(session) != 1) return fail("it does not have the cluster's secret");
  return {};
}

struct Answer {
  std::string text;
  std::vector<Fd> sockets;
};

Result<Answer> ask(std::string_view question) {
  auto [ours, theirs] = TRY(make_socket_pair());
  const Deadline deadline = after(answer_timeout);
  TRY(send_all(peers_channel, question, std::array{theirs.get()}, deadline));
  theirs.reset();
  TRY(wait_for(ours.get(), POLLIN, deadline));
  Answer answer{std::string(2 * KiB, '\0')};
  answer.text.resize(TRY(receive_with_fds(ours.get(), answer.text, answer.sockets)));
  return answer;
}

}  // namespace

Result<std::shared_ptr<const Peers>> Peers::make(unsigned own, const std::string& secret) {
  auto peers = std::make_shared<Peers>();
  peers->own_ = own;
  peers->key_ = from_hex(sha256("replicas\n" + secret)).value_or("");
  peers->server_ = TRY(make_context(::TLS_server_method()));
  peers->client_ = TRY(make_context(::TLS_client_method()));
  ::SSL_CTX_set_psk_server_callback(peers->server_.get(), find_key);
  ::SSL_CTX_set_psk_client_callback(peers->client_.get(), offer_key);
  return peers;
}

std::set<unsigned> Peers::members() const {
  std::set<unsigned> all{own_};
  if (const auto answer = ask(members_question)) {
    for (const auto number : split(answer->text, ','))
      all.insert(parse_number<unsigned>(number).value_or(own_));
  }
  return all;
}

Result<std::unique_ptr<ByteStream>> Peers::connect(unsigned replica, const std::string& tenant) const {
  auto stream = [&]() -> Result<std::unique_ptr<ByteStream>> {
    Answer answer = TRY(ask(std::to_string(replica)));
    if (answer.sockets.empty()) return fail("{}", answer.text);
    probe_when_idle(answer.sockets[0].get(), silence_timeout);
    auto made = std::make_unique<proxy::Stream>(std::move(answer.sockets[0]));
    Handshake handshake{key_, fmt::format("{}/{}", replica, tenant)};
    TRY(shake_hands(*made, client_.get(), handshake, ::SSL_set_connect_state, after(answer_timeout)));
    return made;
  }();
  if (stream) return stream;
  return with_hint(
      fail(ErrorKind::unavailable, "replica {} does not answer: {}", replica, stream.error().message),
      "if its node has died, so have its sandboxes");
}

Result<std::string> Peers::accept(proxy::Stream& stream, Deadline deadline) const {
  Handshake handshake{key_, fmt::format("{}/", own_)};
  const std::size_t start = handshake.name.size();
  TRY(shake_hands(stream, server_.get(), handshake, ::SSL_set_accept_state, deadline));
  return handshake.name.substr(start);
}

}  // namespace mayfly::gateway
