// The part of Sandbox that gives the guest its network, and changes the policy of a running sandbox.
#include <nlohmann/json.hpp>

#include "sandbox/egress/host_roots.h"
#include "sandbox/sandbox.h"

namespace mayfly {
namespace {

using agent::Kind;

constexpr auto answer_timeout = std::chrono::minutes(2);

Json describe(const PolicyChange& change) {
  Json fields = Json::object();
  if (change.timeout) fields["timeout_ms"] = change.timeout->count();
  for (const auto& [key, texts] : {std::pair("allow_hosts", &change.rules.allow_hosts),
                                   {"allow_urls", &change.rules.allow_urls},
                                   {"deny_hosts", &change.rules.deny_hosts}}) {
    if (!texts->empty()) fields[key] = *texts;
  }
  return fields;
}

}  // namespace

agent::Network Sandbox::offer_network() {
  const std::lock_guard lock(network_mutex_);
  const GuestNetwork& guest = egress_->guest();
  trusted_roots_ = guest.ca_certificate;
  return {guest.address, guest.prefix, guest.gateway, guest.nameserver, guest.ca_certificate};
}

// Sends a request that holds a Network, and the host's roots if the guest finds that it has none.
Result<> Sandbox::announce_network(int channel, Kind kind, std::string_view payload) {
  const Deadline deadline = after(answer_timeout);
  TRY(agent::send_frame(channel, kind, payload, deadline));
  const agent::Frame answer = TRY(agent::FrameReader().read(channel, deadline));
  if (answer.kind == Kind::need_roots && !trusted_roots_.empty())
    return agent::ask(channel, Kind::input, host_roots(), deadline);
  return answer.kind == Kind::done ? Result<>() : agent::unexpected(answer);
}

EgressSpec Sandbox::egress_rules() {
  const std::lock_guard lock(network_mutex_);
  return egress_rules_;
}

// The host enforces the rules whatever the guest does. The guest is told only so that its programs can use
// them.
Result<> Sandbox::change_rules(const EgressSpec& rules) {
  const bool is_new = !egress_;
  auto launched = is_new ? TRY(Egress::launch(rules, install_)) : nullptr;
  if (launched) {
    TRY(launched->await_ready());
    launched->log_to(*log_);
    TRY(machine_->attach_tap(launched->tap()));
  }
  if (!is_new) TRY(egress_->change_rules(rules, install_));
  {
    const std::lock_guard lock(network_mutex_);
    if (is_new) egress_ = std::move(launched);
    egress_rules_ = rules;
  }
  if (!egress_ || (!is_new && egress_->guest().ca_certificate == trusted_roots_)) return {};
  const Fd channel = TRY(machine_->connect_to_agent(after(answer_timeout)));
  return announce_network(channel.get(), Kind::set_network, agent::encode(offer_network()));
}

Result<> Sandbox::update(const PolicyChange& change) {
  const std::lock_guard lock(update_mutex_);
  const EgressSpec rules = TRY(change.rules.applied_to(egress_rules_));
  TRY(log_->record_ahead("policy", dump_json(describe(change))));
  if (change.timeout) {
    const Deadline deadline = after(*change.timeout);
    TRY(watchdog_->set_deadline(deadline));
    deadline_ = deadline;
    timeout_ = *change.timeout;
  }
  if (change.rules.empty()) return {};
  const auto known = warnings_about(egress_rules_);
  for (const auto& warning : warnings_about(rules)) {
    if (std::ranges::count(known, warning) == 0) notify_(warning);
  }
  auto changed = change_rules(rules);
  if (!changed) log_->record("policy", {{"error", changed.error().message}});
  return changed;
}

}  // namespace mayfly
