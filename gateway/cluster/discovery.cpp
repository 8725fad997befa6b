#include "gateway/cluster/discovery.h"

#include <resolv.h>

// Without this, ldns defines a `bool` of its own.
#define HAVE_STDBOOL_H 1
#include <ldns/ldns.h>

#include "lib/base/owned.h"
#include "lib/base/units.h"
#include "lib/program/config_update.h"

namespace mayfly::gateway {
namespace {

// The fields of an SRV record (RFC 2782).
constexpr std::size_t port_field = 2;
constexpr std::size_t target_field = 3;

std::string text_of(const ldns_rdf* field) {
  const Owned<char, free> text(field == nullptr ? nullptr : ::ldns_rdf2str(field));
  return text ? text.get() : "";
}

}  // namespace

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

}  // namespace mayfly::gateway
