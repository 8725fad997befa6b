#include "proxy/tickets.h"

#include <utility>

namespace mayfly::proxy {
namespace {

constexpr std::size_t max_destinations = 256;

// Each resumed session brings a new ticket, which would otherwise outlast the certificate.
constexpr Duration proof_lifetime = std::chrono::minutes(5);

}  // namespace

void Tickets::collect_from(SSL_CTX* context) {
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
  ::SSL_CTX_sess_set_new_cb(context, keep);
}

// A copy, because OpenSSL voids the original if its connection ends without a close_notify.
int Tickets::keep(SSL* session, SSL_SESSION* ticket) {
  auto* slot = static_cast<Slot*>(SSL_get_app_data(session));
  if (slot != nullptr && ::SSL_version(session) >= TLS1_3_VERSION)
    slot->ticket.reset(::SSL_SESSION_dup(ticket));
  return 0;
}

void Tickets::attach(SSL* session, const std::string& destination) {
  if (slots_.size() == max_destinations && !slots_.contains(destination)) return;
  Slot& slot = slots_[destination];
  SSL_set_app_data(session, &slot);
  // RFC 8446, appendix C.4: a ticket is used once.
  const auto ticket = std::exchange(slot.ticket, nullptr);
  if (Clock::now() >= slot.proof_due) {
    slot.proof_due = after(proof_lifetime);
  } else if (ticket) {
    ::SSL_set_session(session, ticket.get());
  }
}

}  // namespace mayfly::proxy
