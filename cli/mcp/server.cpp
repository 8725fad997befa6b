// Tool calls run in order on one thread, so a command sees the file that was written before it. The main
// thread goes on reading meanwhile, for pings and cancellations.

#include "cli/mcp/server.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "cli/streams.h"
#include "lib/base/lines.h"
#include "lib/base/text.h"
#include "lib/base/version.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_message = 16 * MiB;
constexpr std::size_t max_waiting_calls = 64;

// How long queued calls get to finish when a client closes its input but still reads the answers.
constexpr auto parting_grace = 5s;

// From this revision on, each request names its own, and there is no `initialize`.
constexpr const char* stateless_version = "2026-07-28";
constexpr const char* version_key = "io.modelcontextprotocol/protocolVersion";
constexpr const char* capabilities_key = "io.modelcontextprotocol/clientCapabilities";

// Those that `initialize` agrees on, newest first.
constexpr std::array protocol_versions{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

enum class Fault {
  parse = -32700,
  request = -32600,
  method = -32601,
  params = -32602,
  busy = -32603,
  version = -32022
};

struct QueuedCall {
  Json id;
  std::string tool;
  Json arguments;
  bool is_stateless = false;
};

Json object_in(const Json& parent, const char* key) {
  const Json* value = JsonObject(parent).find(key);
  return value != nullptr ? *value : Json::object();
}

Json server_info() { return {{"name", "mayfly"}, {"version", MAYFLY_VERSION}}; }

Json supported_versions() {
  Json versions = protocol_versions;
  versions.insert(versions.begin(), stateless_version);
  return versions;
}

// What the stateless revision adds to every result. Earlier ones have no use for it.
Json as_complete(Json result) {
  result["resultType"] = "complete";
  result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
  return result;
}

// The answer never changes while the server runs, but it describes one user's policy.
Json as_cacheable(Json result) {
  result["ttlMs"] = Duration(1h).count();
  result["cacheScope"] = "private";
  return as_complete(std::move(result));
}

class Server {
 public:
  Server(McpTools& tools, const Signals& signals, Fd cancel, Fd finished)
      : tools_(tools), signals_(signals), cancel_(std::move(cancel)), finished_(std::move(finished)) {}

  void run() {
    const std::jthread worker([this] { work(); });
    const bool input_ended = read_messages();
    close_queue(false);
    if (input_ended) wait_while_wanted(finished_.get(), after(parting_grace));
    close_queue(true);
  }

 private:
  // False if a signal came, the reader of our output left or the time ran out first.
  bool wait_while_wanted(int fd, Deadline deadline) const {
    std::array<pollfd, 3> fds{{{fd, POLLIN}, {signals_.fd(), POLLIN}, {STDOUT_FILENO, 0}}};
    TEMP_FAILURE_RETRY(::poll(fds.data(), fds.size(), poll_timeout(deadline)));
    return fds[0].revents != 0 && fds[1].revents == 0 && fds[2].revents == 0;
  }

  bool read_messages() {
    LineSplitter lines(max_message);
    const auto take = [this](std::string_view line) {
      if (!trim(line).empty()) take_message(line);
      return Result<>();
    };
    for (std::string chunk(64 * KiB, '\0'); wait_while_wanted(STDIN_FILENO, no_deadline);) {
      const std::size_t count = read_some(STDIN_FILENO, chunk).value_or(0);
      if (!lines.feed(count == 0 ? "\n" : std::string_view(chunk.data(), count), take))
        refuse(nullptr, Fault::request, "a message is over " + format_size(max_message));
      if (count == 0) return true;
    }
    return false;
  }

  void take_message(std::string_view line) {
    const auto message = parse_json(line);
    if (!message) return refuse(nullptr, Fault::parse, message.error().message);
    if (message->contains("result") || message->contains("error")) return;
    const Json id = message->contains("id") ? (*message)["id"] : Json();
    const bool has_id = id.is_string() || id.is_number();
    const auto method = JsonObject(*message).text("method");
    if (!method || (!has_id && message->contains("id")))
      return refuse(has_id ? id : Json(), Fault::request, "expected one JSON-RPC request or notification");
    const Json params = object_in(*message, "params");
    if (has_id) return take_request(id, *method, params);
    if (*method == "notifications/cancelled") cancel(object_in(params, "requestId"));
  }

  void take_request(const Json& id, const std::string& method, const Json& params) {
    if (method == "initialize") return reply(id, introduce(field_text(params, "protocolVersion")));
    const Json meta = object_in(params, "_meta");
    const std::string version = field_text(meta, version_key);
    const bool is_stateless = version == stateless_version;
    if (!version.empty() && !is_stateless && std::ranges::count(protocol_versions, version) == 0) {
      return send(id, "error",
                  {{"code", static_cast<int>(Fault::version)},
                   {"message", "this revision of the protocol is not supported"},
                   {"data", {{"supported", supported_versions()}, {"requested", version}}}});
    }
    if (is_stateless && !meta.value(capabilities_key, Json()).is_object())
      return refuse(id, Fault::params, fmt::format("_meta lacks the object {}", capabilities_key));
    if (method == "server/discover") {
      return reply(id, as_cacheable({{"supportedVersions", supported_versions()},
                                     {"capabilities", {{"tools", Json::object()}}},
                                     {"instructions", tools_.describe()}}));
    }
    if (method == "ping") return reply(id, Json::object());
    if (method == "tools/list") {
      const Json tools{{"tools", tools_.list()}};
      return reply(id, is_stateless ? as_cacheable(tools) : tools);
    }
    if (method != "tools/call") return refuse(id, Fault::method, "there is no method " + method);
    const std::string tool = field_text(params, "name");
    if (std::ranges::none_of(tools_.list(), [&](const Json& one) { return one["name"] == tool; }))
      return refuse(id, Fault::params, fmt::format("there is no tool '{}'", tool));
    if (!enqueue({id, tool, object_in(params, "arguments"), is_stateless}))
      refuse(id, Fault::busy, fmt::format("{} calls are waiting already", max_waiting_calls));
  }

  Json introduce(const std::string& asked) const {
    const bool is_known = std::ranges::find(protocol_versions, asked) != protocol_versions.end();
    return {{"protocolVersion", is_known ? asked : protocol_versions[0]},
            {"capabilities", {{"tools", Json::object()}}},
            {"serverInfo", server_info()},
            {"instructions", tools_.describe()}};
  }

  bool enqueue(QueuedCall call) {
    const std::lock_guard lock(mutex_);
    if (queue_.size() == max_waiting_calls) return false;
    queue_.push_back(std::move(call));
    changed_.notify_all();
    return true;
  }

  void cancel(const Json& id) {
    const std::lock_guard lock(mutex_);
    std::erase_if(queue_, [&](const QueuedCall& call) { return call.id == id; });
    if (current_ == id) signal_event(cancel_.get());
  }

  void close_queue(bool cancel_all) {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
    if (!cancel_all) return;
    queue_.clear();
    signal_event(cancel_.get());
  }

  std::optional<QueuedCall> next_call() {
    std::unique_lock lock(mutex_);
    const auto has_work = [&] { return closed_ || !queue_.empty(); };
    if (const auto idle_time = tools_.idle_time();
        idle_time && !changed_.wait_for(lock, *idle_time, has_work)) {
      lock.unlock();
      tools_.close_idle();
      lock.lock();
    }
    changed_.wait(lock, has_work);
    if (queue_.empty()) return std::nullopt;
    QueuedCall call = std::move(queue_.front());
    queue_.pop_front();
    current_ = call.id;
    clear_event(cancel_.get());
    return call;
  }

  void work() {
    while (const auto call = next_call()) {
      const Json result = tools_.call(call->tool, call->arguments, {no_deadline, cancel_.get()});
      // A cancelled request gets no answer.
      if (!wait_for(cancel_.get(), POLLIN, Clock::now()))
        reply(call->id, call->is_stateless ? as_complete(result) : result);
    }
    signal_event(finished_.get());
  }

  void reply(const Json& id, const Json& result) { send(id, "result", result); }

  void refuse(const Json& id, Fault fault, const std::string& message) {
    send(id, "error", {{"code", static_cast<int>(fault)}, {"message", message}});
  }

  // A signal interrupts the write, so a client that has stopped reading cannot keep the server from exiting.
  void send(const Json& id, const char* kind, const Json& value) {
    Json message{{"jsonrpc", "2.0"}, {kind, value}};
    // Unlike plain JSON-RPC, MCP has no null id.
    if (!id.is_null()) message["id"] = id;
    const std::string line = dump_json(message) + "\n";
    const std::lock_guard lock(output_mutex_);
    (void)output_.write(Stream::output, line, {no_deadline, signals_.fd()});
  }

  McpTools& tools_;
  const Signals& signals_;
  const Fd cancel_;
  const Fd finished_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<QueuedCall> queue_;
  Json current_;
  bool closed_ = false;
  std::mutex output_mutex_;
  OutputWriter output_;
};

}  // namespace

Result<> serve_mcp(McpTools& tools, const Signals& signals) {
  Fd cancel = TRY(make_event());
  Fd finished = TRY(make_event());
  Server(tools, signals, std::move(cancel), std::move(finished)).run();
  return {};
}

}  // namespace mayfly::cli
