// One mayfly-writeback, as its owner starts it and talks to it.
#pragma once

#include "lib/base/process.h"
#include "workspace/messages.h"

namespace mayfly::workspace {

class ConfinedProcess {
 public:
  // `lock` is an intent record's. Each of the others may be -1.
  struct Files {
    int stream = -1;
    int source = -1;
    int disk = -1;
    int lock = -1;
    int output = -1;
  };

  // For an owner that may outlive an upgrade. It goes on using the mayfly-writeback that is installed now,
  // since a later one may not speak its messages.
  static void keep_program();

  Result<> start(const Job& job, const Files& files);
  bool was_started() const { return process_.pid() >= 0; }

  template <typename Message>
  Result<> send(const Message& message) const {
    return send_message(socket_.get(), message, after(step_timeout));
  }
  template <typename Message>
  Result<Message> receive() const {
    return receive_message<Message>(socket_.get(), after(step_timeout));
  }

  bool ends_well() { return process_.wait(after(step_timeout)) == 0; }

  // Ends the process, and returns `symptom`. If that is only a hang-up, returns why the process ended
  // instead.
  Error cause_of_death(const Error& symptom);

 private:
  // How long to wait for each message, so that a process that is stuck, or that a guest has taken over,
  // cannot hold its owner for ever.
  static constexpr Duration step_timeout = std::chrono::hours(1);

  Fd socket_;
  Fd errors_;  // its stderr
  Process process_;
};

}  // namespace mayfly::workspace
