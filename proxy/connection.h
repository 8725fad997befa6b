// One TCP connection from the guest to an allowed destination, from its first bytes to its end.
#pragma once

#include "proxy/credentials.h"
#include "proxy/dialer.h"
#include "proxy/journal.h"
#include "proxy/tls.h"

namespace mayfly::proxy {

// What all connections share.
struct Services {
  const Settings& settings;
  Dialer& dialer;
  Tls& tls;
  Journal& journal;
  Turns& handshakes;
  CookieJar& cookies;
};

// Keeps the record up to date as it goes. The caller writes it.
Task<> serve_connection(Services services, Fd socket, Record& record);

// Answers a web request to a host that is not allowed with --denial-text. It connects to nothing.
Task<> explain_denial(Services services, Fd socket, Record record);

}  // namespace mayfly::proxy
