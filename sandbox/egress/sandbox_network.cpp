#include "sandbox/egress/sandbox_network.h"

#include <string>

#include "lib/base/certificate_bundles.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/units.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly {
namespace {

using agent::Kind;

constexpr auto answer_timeout = std::chrono::minutes(2);

// The root certificates that the host trusts, for a guest whose image has none. They are in PEM, from
// SSL_CERT_FILE or else the system's bundle.
std::string host_roots() {
  std::vector<std::string> paths(system_bundles.begin(), system_bundles.end());
  if (const auto named = environment_variable("SSL_CERT_FILE")) paths.insert(paths.begin(), *named);
  std::string roots;
  // Only the certificates are taken, since such a file may hold a private key too.
  for (auto path = paths.begin(); roots.empty() && path != paths.end(); ++path) {
    const std::string text = read_file(*path, 2 * MiB).value_or("");
    for (const auto body : certificates_in(text))
      roots.append(pem_begin).append(body).append(pem_end) += '\n';
  }
  return roots;
}

}  // namespace

void SandboxNetwork::log_to(BoundaryLog& log) {
  log_ = &log;
  if (egress_) egress_->log_to(log);
}

agent::Network SandboxNetwork::offer() {
  const std::lock_guard lock(mutex_);
  const GuestNetwork& guest = egress_->guest();
  trusted_roots_ = guest.ca_certificate;
  return {guest.address, guest.prefix, guest.gateway, guest.nameserver, guest.ca_certificate};
}

Result<agent::Network> SandboxNetwork::attach() {
  if (!egress_) return agent::Network{};
  TRY(machine_.attach_tap(egress_->tap()));
  return offer();
}

Result<> SandboxNetwork::announce(int channel, Kind kind, std::string_view payload) const {
  const Deadline deadline = after(answer_timeout);
  TRY(agent::send_frame(channel, kind, payload, deadline));
  const agent::Frame answer = TRY(agent::FrameReader().read(channel, deadline));
  if (answer.kind == Kind::need_roots && !trusted_roots_.empty())
    return agent::ask(channel, Kind::input, host_roots(), deadline);
  return answer.kind == Kind::done ? Result<>() : agent::unexpected(answer);
}

Result<> SandboxNetwork::renew(const agent::Network& network, const checkpoint::Contents& saved) const {
  if (!egress_ || (saved.has_network && network.ca_certificate == saved.trusted_roots)) return {};
  return announce(TRY(reach_agent(machine_)).get(), Kind::set_network, agent::encode(network));
}

EgressSpec SandboxNetwork::rules() {
  const std::lock_guard lock(mutex_);
  return rules_;
}

Result<> SandboxNetwork::change_rules(const EgressSpec& rules) {
  const bool is_new = !egress_;
  auto launched = is_new ? TRY(Egress::launch(rules, install_)) : nullptr;
  if (launched) {
    TRY(launched->await_ready());
    launched->log_to(*log_);
    TRY(machine_.attach_tap(launched->tap()));
  }
  if (!is_new) TRY(egress_->change_rules(rules, install_));
  {
    const std::lock_guard lock(mutex_);
    if (is_new) egress_ = std::move(launched);
    rules_ = rules;
    for (SecretSpec& secret : rules_.secrets) forget_value(secret);
  }
  if (!egress_ || (!is_new && egress_->guest().ca_certificate == trusted_roots_)) return {};
  const Fd channel = TRY(machine_.connect_to_agent(after(answer_timeout)));
  return announce(channel.get(), Kind::set_network, agent::encode(offer()));
}

SandboxNetwork::Environment SandboxNetwork::environment() {
  const std::lock_guard lock(mutex_);
  return {egress_ ? egress_->guest().environment : std::vector<std::string>(), !trusted_roots_.empty()};
}

Result<checkpoint::Keys> SandboxNetwork::save(checkpoint::Contents& contents) {
  checkpoint::Keys keys{.upstream_proxy = rules_.upstream_proxy};
  contents.trusted_roots = trusted_roots_;
  contents.has_network = egress_ != nullptr;
  if (!egress_) return keys;
  Egress::Exported exported = TRY(egress_->export_state());
  keys.secrets = std::move(exported.secrets);
  keys.authority = std::move(exported.proxy_state.authority);
  contents.placeholders = std::move(exported.proxy_state.placeholders);
  contents.addresses = std::move(exported.proxy_state.addresses);
  return keys;
}

Egress::Summary SandboxNetwork::finish() {
  Egress::Summary summary = egress_ ? egress_->finish() : Egress::Summary();
  std::ranges::move(lookups_.finish(*log_), std::back_inserter(summary.notes));
  return summary;
}

}  // namespace mayfly
