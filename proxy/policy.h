// Every decision on names and addresses. It makes no system call.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proxy/decision.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

inline constexpr std::uint16_t dns_port = 53;

class Policy {
 public:
  static constexpr std::size_t max_names = 16384;

  explicit Policy(const Settings& settings);

  // Call it after the rules have changed. Routes and ports are only ever added, as they are in the namespace.
  void take_rules();

  // These return the rule that allows it, or a denial.
  Result<std::string> check_name(const std::string& name) const;
  Result<std::string> check_destination(const Authority& destination) const;

  // Whether the guest is told of this denial of a name in a web page, as --denial-text asks.
  bool explains(const Error& denial) const { return !settings_.denial_text.empty() && !denial.hint.empty(); }

  // Whether the proxy may dial what an allowed host resolved to. `own`: the address is this machine's.
  Result<> check_address(const Address& address, std::uint16_t port, bool own,
                         std::string_view host = "") const;

  // Where to connect for this address: itself, except that under emulation 127.0.0.1 becomes the alias of the
  // real host's loopback.
  Address way_to(const Address& address) const;

  // The address that stands for an allowed name in the guest. It is never given to another name.
  Result<Address> synthetic_address(const std::string& name);

  // Keeps the addresses that a copy's guest was given for these names. The rules still decide what it
  // reaches.
  void inherit(const std::map<std::string, std::string>& addresses);

  // The name that the guest means by this address; or else the address itself.
  std::string host_at(const Address& address) const;

  // The namespace hands the proxy TCP connections to these ranges on these ports, and no others.
  const std::vector<Range>& routes() const { return routes_; }
  const std::set<std::uint16_t>& ports() const { return ports_; }
  bool reaches_listener(const Address& address, std::uint16_t port) const;

 private:
  Result<> check_not_shut(const Authority& destination) const;
  bool is_only_on_the_internet(std::string_view host) const;

  const Settings& settings_;
  std::vector<Range> routes_;
  std::set<std::uint16_t> ports_{dns_port};
  std::map<std::string, Address> addresses_;
  std::map<Address, std::string> names_;
  std::uint32_t next_address_;
};

}  // namespace mayfly::proxy
