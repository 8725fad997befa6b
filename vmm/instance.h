// What the API controls: a configuration that is built up, and then the VM made from it.
// A request that fails changes nothing.
#pragma once

#include "vmm/log.h"
#include "vmm/metrics.h"
#include "vmm/vm.h"

namespace mayfly::vmm {

class Instance {
 public:
  struct Request {
    JsonObject body;
    Opener& opener;
    std::string id;  // the last part of /drives/{id} and /network-interfaces/{id}
  };

  Instance(std::string id, EndingSlot& ending, bool use_seccomp)
      : id_(std::move(id)), ending_(ending), use_seccomp_(use_seccomp), log_(id_) {}

  bool has_started() const { return vm_ != nullptr; }
  const Log& log() const { return log_; }

  // As JSON.
  std::string describe() const;
  std::string machine_config() const { return to_json(config_.machine); }
  std::string full_config() const { return to_json(config_); }
  std::string describe_memory() const;

  // Only before the start.
  Result<> put_boot_source(Request& request);
  Result<> put_machine(Request& request);
  Result<> patch_machine(Request& request);
  Result<> put_drive(Request& request);
  Result<> put_interface(Request& request);
  Result<> put_vsock(Request& request);
  Result<> put_entropy(Request& request);
  Result<> put_balloon(Request& request);
  Result<> put_logger(Request& request);
  Result<> put_metrics(Request& request);
  Result<> load_snapshot(Request& request);
  Result<> boot_from_file(const Json& file);

  // Only after it.
  Result<> patch_drive(Request& request);
  Result<> patch_interface(Request& request);
  Result<> patch_vm(Request& request);
  Result<> put_dirty_pages(Request& request);
  Result<> create_snapshot(Request& request);

  // At any time.
  Result<> act(Request& request);
  Result<> put_drive_limits(Request& request);

  // Writes out the rest of the console's output, the metrics and a last log line, before the process ends.
  void finish(const Ending& ending);

 private:
  Result<VmConfig> changed(const std::function<void(VmConfig&)>& change) const;
  void commit(VmConfig config);
  Result<> boot();
  Result<> start(std::unique_ptr<Vm> vm);
  Result<> send_ctrl_alt_del();
  void flush_metrics();

  std::string id_;
  EndingSlot& ending_;
  bool use_seccomp_;
  Log log_;
  Metrics metrics_;
  VmConfig config_;
  bool is_configured_ = false;
  Backings backings_;
  std::unique_ptr<Vm> vm_;
};

}  // namespace mayfly::vmm
