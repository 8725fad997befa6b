// TLS 1.3 tickets from the servers that have proved their names, which spare the next handshake the
// certificates.
#pragma once

#include <openssl/ssl.h>

#include <map>
#include <string>

#include "base/deadline.h"
#include "base/owned.h"

namespace mayfly::proxy {

class Tickets {
 public:
  // Makes a client context hand its tickets over.
  static void collect_from(SSL_CTX* context);

  // Offers the destination's ticket, if there is one, and keeps the next that this session gets. A resumed
  // session checks no name, so `destination` must be all that it is to be trusted for.
  void attach(SSL* session, const std::string& destination, Clock::time_point now);

 private:
  struct Slot {
    Owned<SSL_SESSION, SSL_SESSION_free> ticket;
    Deadline proof_due;  // from then on the ticket is not offered, and the server shows its certificate
  };
  struct Origin;

  static int keep(SSL* session, SSL_SESSION* ticket);

  std::map<std::string, Slot> slots_;  // sessions point to these, so none is ever removed
};

}  // namespace mayfly::proxy
