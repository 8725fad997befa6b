// What a caller asks of the proxy, as typed, and the link that every guest gets.
#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace mayfly {

struct SecretSpec {
  std::string name;
  std::vector<std::string> hosts;
  std::string value;
};

// For a sandbox's owner, once the proxy has the value.
inline void forget_value(SecretSpec& secret) {
  ::explicit_bzero(secret.value.data(), secret.value.capacity());
  secret.value.clear();
}

// The real machine, when sandboxes run inside an emulated host on it. Guests are kept from its addresses as
// they are from this machine's own. Empty otherwise.
struct OuterHost {
  std::vector<std::string> addresses;
  std::string loopback;  // the address that leads to its 127.0.0.1 from here
  void fields(auto& visit) { visit(addresses, loopback); }
};

// What a copy's proxy takes over from its parent's, because the guest remembers it.
struct ProxyState {
  std::map<std::string, std::string> placeholders;  // by the secret's name
  std::map<std::string, std::string> addresses;     // the synthetic ones, by name
  std::string authority;                            // the CA's key and certificate in PEM; empty for a new CA
};

struct EgressSpec {
  bool has_network() const { return !allow_hosts.empty() || !allow_urls.empty() || !denial_text.empty(); }

  std::vector<std::string> allow_hosts;
  std::vector<std::string> allow_private;
  std::vector<std::string> ca_files;
  std::string upstream_proxy;
  std::string synthetic_range;  // empty for the default
  std::vector<SecretSpec> secrets;
  std::vector<std::string> allow_urls;
  std::vector<std::string> deny_hosts;  // these win over every rule that allows
  std::vector<std::string> allow_credentials;
  std::string denial_text;  // if set, a web request to a host that is not allowed gets this in a 403
  OuterHost outer_host;     // a fact about the host, which no caller sets
  ProxyState proxy_state;
};

// The same in every sandbox, so that a template's guest needs no new address. RFC 7335 sets these
// addresses aside for links inside one machine, so no network that a guest may want has them.
inline constexpr const char* guest_mac = "06:00:c0:00:00:02";
inline constexpr const char* gateway_mac = "06:00:c0:00:00:01";
inline constexpr const char* guest_address = "192.0.0.2";
inline constexpr const char* gateway_address = "192.0.0.1";
inline constexpr int link_prefix = 30;

}  // namespace mayfly
