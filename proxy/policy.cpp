#include "proxy/policy.h"

#include <netinet/in.h>

#include <algorithm>

namespace mayfly::proxy {

Policy::Policy(const Settings& settings)
    : settings_(settings),
      routes_{settings.synthetic_range},
      next_address_(settings.synthetic_range.first.v4() + 1) {
  take_rules();
}

void Policy::take_rules() {
  if (!settings_.denial_text.empty()) ports_.insert({80, 443});
  for (const Rule& rule : settings_.rules) {
    if (rule.port == 0) ports_.insert({80, 443});
    if (rule.port != 0) ports_.insert(rule.port);
    if (!rule.range || !rule.range->first.is_v4() || link_range().contains(*rule.range)) continue;
    const auto is_same = [&](const Range& route) {
      return route.bits == rule.range->bits && route.contains(*rule.range);
    };
    if (std::ranges::none_of(routes_, is_same)) routes_.push_back(*rule.range);
  }
}

Result<> Policy::check_not_shut(const Authority& destination) const {
  for (const Rule& denial : settings_.denials) {
    if (denial.names(destination)) return deny("it is shut by --deny-host " + denial.text);
  }
  return {};
}

Result<std::string> Policy::check_name(const std::string& name) const {
  // A denial suggests a flag that the user may paste into a shell, so only a well-formed name gets that far.
  if (canonical_host(name) != name || Address::parse(name)) return deny("not a host name");
  TRY(check_not_shut({name}));
  for (const Rule& rule : settings_.rules) {
    if (rule.matches_host(name)) return rule.text;
  }
  if (name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa")) return deny("a reverse lookup");
  return deny("not an allowed host", "--allow-host " + name);
}

Result<std::string> Policy::check_destination(const Authority& destination) const {
  const auto address = Address::parse(destination.host);
  if (address && link_range().contains(*address)) return deny("the gateway serves only DNS");
  TRY(check_not_shut(destination));
  bool host_allowed = false;
  for (const Rule& rule : settings_.rules) {
    if (!rule.matches_host(destination.host)) continue;
    if (rule.matches_port(destination.port)) return rule.text;
    host_allowed = true;
  }
  if (destination.port == 0) return deny("not a port");
  if (!host_allowed && !address) {
    return deny("not an allowed host",
                "--allow-host " + (is_web_port(destination.port) ? destination.host : destination.text()));
  }
  return deny(host_allowed ? "not an allowed port" : "not an allowed address",
              "--allow-host " + destination.text());
}

// Anyone can publish a name for any address, so @internet would otherwise open all of --allow-private.
bool Policy::is_only_on_the_internet(std::string_view host) const {
  bool allowed = false;
  for (const Rule& rule : settings_.rules) {
    if (!rule.matches_host(host)) continue;
    if (!rule.is_for_any_name()) return false;
    allowed = true;
  }
  return allowed;
}

Result<> Policy::check_address(const Address& address, std::uint16_t port, bool own,
                               std::string_view host) const {
  TRY(check_not_shut({address.text(), port}));
  const auto has_address = [&](const Range& range) { return range.contains(address); };
  auto block = reserved_block(address);
  if (!block && (own || std::ranges::any_of(settings_.outer_addresses, has_address)))
    block = ReservedBlock{Range::only(address), "this machine's own"};
  if (!block) return {};
  // Under emulation, a private address is an alias of the real host's loopback. A wide private range that
  // happens to contain the alias must not open that loopback to the guest.
  const bool in_disguise = address == settings_.outer_loopback;
  if (in_disguise) block = ReservedBlock{Range::only(address), "the real host's loopback"};

  const auto lets_in = [&](const Range& range) {
    return has_address(range) && (!in_disguise || block->range.contains(range));
  };
  // A rule opens a reserved address only if the rule's whole range lies inside that reserved block. So
  // 0.0.0.0/0 allows the internet, but not the local network or a cloud's metadata service. A URL rule does
  // not open its address to names that resolve there, whose requests it would not check.
  const auto opens = [&](const Rule& rule) {
    return rule.range && has_address(*rule.range) && block->range.contains(*rule.range) &&
           rule.matches_port(port) && (!rule.requests || rule.matches_host(host));
  };
  const std::string reason = fmt::format("its address, {}, is {}", address.text(), block->kind);
  if (is_only_on_the_internet(host)) return deny(reason, "--allow-host " + std::string(host));
  if (std::ranges::any_of(settings_.private_ranges, lets_in)) return {};
  if (std::ranges::any_of(settings_.rules, opens)) return {};
  return deny(reason, fmt::format("--allow-private {}/{}", address.text(), Range::only(address).prefix()));
}

Address Policy::way_to(const Address& address) const {
  return address == Address::from_v4(INADDR_LOOPBACK) ? settings_.outer_loopback.value_or(address) : address;
}

Result<Address> Policy::synthetic_address(const std::string& name) {
  if (const auto known = addresses_.find(name); known != addresses_.end()) return known->second;
  const Range& pool = settings_.synthetic_range;
  // Under a wildcard rule, a guest could otherwise fill the proxy's memory with made-up names.
  if (names_.size() >= max_names) return deny(fmt::format("the sandbox has used {} names", max_names));
  // The last address is left out: it may be the broadcast address.
  while (next_address_ != UINT32_MAX && pool.contains(Address::from_v4(next_address_ + 1))) {
    const Address address = Address::from_v4(next_address_);
    const auto real = std::ranges::find_if(
        routes_, [&](const Range& route) { return route.bits > pool.bits && route.contains(address); });
    if (real != routes_.end()) {
      next_address_ = real->first.v4() + ((1U << (128 - real->bits)) - 1);
      if (next_address_ != UINT32_MAX) ++next_address_;
      continue;
    }
    ++next_address_;
    names_.emplace(address, name);
    return addresses_[name] = address;
  }
  return deny(fmt::format("every address of --synthetic-range {} is taken", pool.text()));
}

void Policy::inherit(const std::map<std::string, std::string>& addresses) {
  for (const auto& [name, text] : addresses) {
    const auto address = Address::parse(text);
    if (!address || !settings_.synthetic_range.contains(*address) || canonical_host(name) != name) continue;
    addresses_[name] = *address;
    names_.emplace(*address, name);
    next_address_ = std::max(next_address_, address->v4() + 1);
  }
}

std::string Policy::host_at(const Address& address) const {
  const auto named = names_.find(address);
  return named == names_.end() ? address.text() : named->second;
}

bool Policy::reaches_listener(const Address& address, std::uint16_t port) const {
  if (!ports_.contains(port)) return false;
  if (link_range().contains(address)) return address == Address::parse(gateway_address);
  return std::ranges::any_of(routes_, [&](const Range& route) { return route.contains(address); });
}

}  // namespace mayfly::proxy
