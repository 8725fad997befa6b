// A sandbox's way out: its tap, and the proxy behind it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/log/boundary_log.h"
#include "lib/rules/spec.h"  // SecretSpec, EgressSpec, guest_mac
#include "sandbox/egress/tally.h"

namespace mayfly {

// Pure; errors name the flag and value. Each secret needs its value. Its hosts must be allowed, unless this
// is a copy, whose parent may have lost them.
Result<> validate(const EgressSpec& spec, bool is_copy = false);

// Lines for stderr about valid rules that allow more, or less, than they seem to.
std::vector<std::string> warnings_about(const EgressSpec& spec);

// Whether one value of --allow-host or --allow-url allows everything that another does. False if either is
// malformed.
bool rule_covers(std::string_view ceiling, std::string_view asked);

struct GuestNetwork {
  std::string address;
  int prefix = 0;
  std::string gateway;
  std::string nameserver;
  // PEM roots for the guest to trust: the sandbox's own CA if it has secrets or URL rules, and those of
  // --ca-file.
  std::string ca_certificate;
  std::vector<std::string> environment;  // NAME=placeholder
};

class Egress {
 public:
  struct Summary {
    std::vector<std::string> notes;  // for stderr: denials with the flag that allows them, and the failure
    std::string failure;             // why the proxy died, if it did
  };

  // Returns at once, so the proxy makes its keys and its namespace while the caller starts the VM.
  // Null if no host is allowed, unless the guest is a saved one that had a network.
  static Result<std::unique_ptr<Egress>> launch(const EgressSpec& spec, const Install& install,
                                                bool had_network = false);

  // The accessors below need this first.
  Result<> await_ready();

  // A thread of its own writes the proxy's records to the log, which must outlive this.
  void log_to(BoundaryLog& log);

  Egress() = default;
  Egress(const Egress&) = delete;
  Egress& operator=(const Egress&) = delete;
  ~Egress() { finish(); }

  // IFF_TAP | IFF_NO_PI | IFF_VNET_HDR, non-blocking and up.
  int tap() const { return tap_.get(); }
  const GuestNetwork& guest() const { return guest_; }

  // Returns once the rules of `spec` hold, for open connections too. If it made the proxy need a CA, that is
  // added to guest(). One thread at a time may call it, after log_to(). If the proxy does not answer, it is
  // stopped. A secret that has a value in `spec` is renewed.
  Result<> change_rules(const EgressSpec& spec, const Install& install);

  struct Exported {
    std::map<std::string, std::string> secrets;  // values, by name
    ProxyState proxy_state;
  };

  // All that the proxy of a copy needs from this one. Not while change_rules() runs.
  Result<Exported> export_state();

  // The layers that confine the proxy, such as "seccomp" and "landlock".
  const std::vector<std::string>& confinement() const { return confinement_; }

  // Stops the proxy once it has logged its open connections. The destructor does so too.
  Summary finish();

 private:
  Result<std::string> read_ready_line();
  Result<> extend_network(const std::string& rules, const Install& install);
  void pump();
  void take_exported(std::string_view event, JsonObject& fields);
  void take_record(std::string_view line);
  void log_unfinished(std::string_view announcement);
  std::string cause_of_death();

  BoundaryLog* log_ = nullptr;
  Process proxy_;
  Fd socket_;
  Fd last_words_;  // the proxy's stderr
  Fd tap_;
  GuestNetwork guest_;
  std::vector<std::string> confinement_;
  std::thread pump_;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::optional<std::string> update_answer_;  // a new CA's certificate, or empty
  std::optional<Exported> exported_;          // while one is asked for
  bool has_exported_ = false;
  std::map<std::string, std::string> addresses_;  // that the guest has been given, by name

  // These are the pump's until it is joined.
  EgressTally tally_;
  std::map<std::uint64_t, std::string> open_;  // the lines that announced connections and requests, by id
  bool finished_ = false;

  Summary summary_;
};

}  // namespace mayfly
