// The Connect protocol with JSON, in which the SDKs call on processes and files.
#pragma once

#include "gateway/e2b/guest.h"
#include "gateway/e2b/uploads.h"

namespace mayfly::gateway::e2b {

class Watchers;

// The next message of a streamed request; null at its end. `pending` keeps what was read beyond it.
Result<Json> read_message(const NextBytes& next, std::string& pending);

// One call. A method that does not stream returns its answer, and one that does sends its messages here.
class Rpc {
 public:
  using Method = Result<Json> (*)(Rpc& rpc, JsonObject& request);

  Rpc(Guest& called, Watchers& all_watchers);

  // Reads the request, calls the method, and answers.
  Result<> serve(Method method, bool streams);

  Result<Json> next_message();
  Result<> send(const Json& message);

  // The pool's next event. While there is none, `keepalive` is sent now and then.
  Result<Json> await_event(api::Request& events, const Json& keepalive);

  Guest& guest;
  Watchers& watchers;
  std::optional<Duration> timeout;  // the client's, for the whole call

 private:
  Result<> read_fields(bool streams);
  Result<> send_frame(char flags, const Json& message);

  std::string pending_;
  Deadline deadline_ = no_deadline;
};

struct NamedMethod {
  std::string_view name;
  Rpc::Method call;
  bool streams = false;
};

std::span<const NamedMethod> process_methods();
std::span<const NamedMethod> filesystem_methods();

}  // namespace mayfly::gateway::e2b
