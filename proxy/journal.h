// The proxy's records, as JSON lines to its owner. Their number is bounded, so a guest cannot flood the log.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/json.h"
#include "proxy/decision.h"

namespace mayfly::proxy {

class Journal {
 public:
  struct Limits {
    std::uint64_t denials = 10'000;   // later ones are only counted
    std::uint64_t allowed = 500'000;  // later connections, requests and uses of secrets are denied
  };

  Journal(int owner, Limits limits) : owner_(owner), limits_(limits) {}

  // Returns a denial once the journal is full, so that nothing leaves the sandbox without a record.
  Result<> has_room() const;

  void lookup(const Record& record);

  // Tells the owner of a connection before it is dialled, so that it has a record even if the proxy is
  // killed.
  void announce(Record& record);
  void connection(const Record& record);

  // The same two steps for a request.
  void announce(const Authority& destination, RequestRecord& record);
  void request(const Authority& destination, const RequestRecord& record);

  void secret_use(const std::string& name, const std::string& host, const Result<>& decision);
  void secret_event(const std::string& name, const std::string& host, SecretEvent event);

  // Says that new rules hold. The certificate is that of an authority which was made for them, if one was.
  void updated(const std::string& ca_certificate) const;

  // Hands the owner what the proxy of a copy needs. None of it is logged.
  void export_state(const std::vector<Secret>& secrets, const std::string& authority) const;

  // Says how many denials went unrecorded, and that nothing more will come.
  void finish() const;

 private:
  // Returns whether the record was written. Denials past the limit are only counted, unless the connection
  // carried bytes first: a guest must not hide traffic behind a flood of denials.
  bool write(const char* event, Json fields, const Result<>& outcome, bool carried_bytes = false);
  void tell_owner(const char* event, Json fields) const;

  int owner_;
  Limits limits_;
  std::uint64_t denials_ = 0;
  std::uint64_t allowed_ = 0;
  std::uint64_t announced_ = 0;
};

}  // namespace mayfly::proxy
