#include "proxy/dns.h"

// Without this, ldns defines a `bool` of its own.
#define HAVE_STDBOOL_H 1
#include <ldns/ldns.h>

#include "lib/base/owned.h"
#include "lib/base/text.h"

namespace mayfly::proxy {
namespace {

using Packet = Owned<ldns_pkt, ldns_pkt_free>;

// A name keeps its address for the sandbox's life.
constexpr std::uint32_t time_to_live = 3600;

std::string take_text(char* text) {
  const Owned<char, std::free> owner(text);
  return text == nullptr ? "" : text;
}

// ldns escapes odd bytes, and dots inside a label, with a backslash, which no rule can match.
std::string name_of(const ldns_rr* question) {
  std::string name = to_lower(take_text(ldns_rdf2str(ldns_rr_owner(question))));
  if (name.size() > 1) name.pop_back();
  return name;
}

Packet reply_to(const ldns_pkt* query, const ldns_rr* question) {
  Packet reply(ldns_pkt_new());
  ldns_pkt_set_id(reply.get(), ldns_pkt_id(query));
  ldns_pkt_set_qr(reply.get(), true);
  ldns_pkt_set_aa(reply.get(), true);
  ldns_pkt_set_ra(reply.get(), true);
  ldns_pkt_set_rd(reply.get(), ldns_pkt_rd(query));
  ldns_pkt_push_rr(reply.get(), LDNS_SECTION_QUESTION, ldns_rr_clone(question));
  return reply;
}

void add_address(ldns_pkt* reply, const ldns_rr* question, const Address& address) {
  ldns_rr* answer = ldns_rr_clone(question);
  ldns_rr_set_question(answer, false);
  ldns_rr_set_ttl(answer, time_to_live);
  ldns_rr_push_rdf(answer, ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, 4, &address.bytes[12]));
  ldns_pkt_push_rr(reply, LDNS_SECTION_ANSWER, answer);
}

// Strips the service labels from an SRV name (RFC 2782). apt asks for _http._tcp.HOST before HOST, which
// should not be logged as an attempt to reach another host.
std::string host_of_service(std::string name) {
  while (name.starts_with('_') && name.find('.') != std::string::npos) name.erase(0, name.find('.') + 1);
  return name;
}

// Any type but A gets an empty answer, which makes a client fall back to IPv4 at once.
Result<> decide(ldns_pkt* reply, const ldns_rr* question, Policy& policy, Record& record) {
  ldns_pkt_set_rcode(reply, LDNS_RCODE_NXDOMAIN);
  const bool for_service = ldns_rr_get_type(question) == LDNS_RR_TYPE_SRV;
  const std::string& name = record.destination.host;
  const auto rule = policy.check_name(for_service ? host_of_service(name) : name);
  record.is_explained = !rule && policy.explains(rule.error());
  if (!record.is_explained) record.rule = TRY(rule);
  if (ldns_rr_get_type(question) == LDNS_RR_TYPE_A && ldns_rr_get_class(question) == LDNS_RR_CLASS_IN) {
    const Address address = TRY(policy.synthetic_address(record.destination.host));
    add_address(reply, question, address);
    record.address = address.text();
  }
  ldns_pkt_set_rcode(reply, LDNS_RCODE_NOERROR);
  return rule.map([](const std::string&) {});
}

}  // namespace

std::optional<DnsAnswer> answer_query(std::string_view query, Policy& policy) {
  ldns_pkt* parsed = nullptr;
  if (ldns_wire2pkt(&parsed, reinterpret_cast<const std::uint8_t*>(query.data()), query.size()) !=
      LDNS_STATUS_OK) {
    return std::nullopt;
  }
  const Packet packet(parsed);
  if (ldns_pkt_qr(parsed) || ldns_pkt_get_opcode(parsed) != LDNS_PACKET_QUERY ||
      ldns_rr_list_rr_count(ldns_pkt_question(parsed)) != 1) {
    return std::nullopt;
  }
  const ldns_rr* question = ldns_rr_list_rr(ldns_pkt_question(parsed), 0);
  const Packet reply = reply_to(parsed, question);
  DnsAnswer answer;
  answer.record.destination = {name_of(question), dns_port};
  answer.record.protocol = take_text(ldns_rr_type2str(ldns_rr_get_type(question)));
  answer.record.outcome = decide(reply.get(), question, policy, answer.record);

  std::uint8_t* wire = nullptr;
  std::size_t size = 0;
  if (ldns_pkt2wire(&wire, reply.get(), &size) != LDNS_STATUS_OK) return std::nullopt;
  const Owned<std::uint8_t, std::free> owner(wire);
  answer.message.assign(reinterpret_cast<const char*>(wire), size);
  return answer;
}

}  // namespace mayfly::proxy
