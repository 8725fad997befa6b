#include "proxy/tickets.h"

#include <memory>
#include <tuple>
#include <utility>

namespace mayfly::proxy {
namespace {

constexpr std::size_t max_destinations = 256;

// Each resumed session brings a new ticket, which would otherwise outlast the certificate.
constexpr Duration proof_lifetime = std::chrono::minutes(5);

}  // namespace

// What a session knows of the tickets to come. They may come late, when others have used the slot.
struct Tickets::Origin {
  Slot* slot;
  Deadline due_if_resumed;
  Deadline due_if_not;

  // Where a session holds its origin, which it frees.
  static int index() {
    static const int index = SSL_get_ex_new_index(0, nullptr, nullptr, nullptr, release);
    return index;
  }

  static void release(void*, void* origin, CRYPTO_EX_DATA*, int, long, void*) {
    const std::unique_ptr<Origin> owner(static_cast<Origin*>(origin));
  }
};

void Tickets::collect_from(SSL_CTX* context) {
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
  ::SSL_CTX_sess_set_new_cb(context, keep);
}

// A copy, because OpenSSL voids the original if its connection ends without a close_notify.
int Tickets::keep(SSL* session, SSL_SESSION* ticket) {
  const auto* origin = static_cast<const Origin*>(::SSL_get_ex_data(session, Origin::index()));
  if (origin == nullptr || ::SSL_version(session) < TLS1_3_VERSION) return 0;
  origin->slot->ticket.reset(::SSL_SESSION_dup(ticket));
  origin->slot->proof_due = ::SSL_session_reused(session) == 1 ? origin->due_if_resumed : origin->due_if_not;
  return 0;
}

void Tickets::attach(SSL* session, const std::string& destination, Clock::time_point now) {
  if (slots_.size() == max_destinations && !slots_.contains(destination)) return;
  Slot& slot = slots_[destination];
  auto origin = std::make_unique<Origin>(Origin{&slot, slot.proof_due, now + proof_lifetime});
  if (::SSL_set_ex_data(session, Origin::index(), origin.get()) != 1) return;
  std::ignore = origin.release();
  // RFC 8446, appendix C.4: a ticket is used once.
  const auto ticket = std::exchange(slot.ticket, nullptr);
  if (ticket && now < slot.proof_due) ::SSL_set_session(session, ticket.get());
}

}  // namespace mayfly::proxy
