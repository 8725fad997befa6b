// Makes connections from the host's network namespace. A name is resolved once, and the very address that was
// checked is dialled, so a second DNS answer cannot swap in another.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proxy/policy.h"
#include "proxy/routes.h"
#include "proxy/waiting.h"

namespace mayfly::proxy {

class Dialer {
 public:
  Dialer(const Settings& settings, const Policy& policy, Routes routes)
      : settings_(settings), policy_(policy), routes_(std::move(routes)) {}

  // Connects `server` to the record's destination, and notes the address in the record. Given an
  // upstream proxy, it leads to that proxy instead, and through it if `tunnel` is set.
  Task<Result<>> dial(Stream& server, Record& record, bool tunnel);

 private:
  using Addresses = std::vector<Address>;
  struct Lookup;

  Task<Result<Addresses>> resolve(const std::string& host);
  Result<Addresses> vet(const Addresses& addresses, Record& record);
  Task<Result<>> dial_proxy(Stream& server, Record& record, bool tunnel);

  const Settings& settings_;
  const Policy& policy_;
  Routes routes_;
  std::map<std::string, std::shared_ptr<Lookup>> lookups_;
};

}  // namespace mayfly::proxy
