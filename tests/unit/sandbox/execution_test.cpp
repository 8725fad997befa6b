// The test plays an agent that lies.

#include "sandbox/execution.h"

#include <csignal>
#include <random>
#include <thread>

#include "lib/base/unix_socket.h"
#include "tests/unit/checks.h"

using namespace mayfly;
using namespace std::literals;
using agent::Kind;

namespace {

struct FakeAgent {
  explicit FakeAgent(Duration timeout = 60s) {
    auto [host, guest] = must(make_socket_pair());
    socket = std::move(guest);
    execution = must(Execution::start(std::move(host), Kind::exec, {.argv = {"x"}}, after(timeout)));
  }

  Result<Outcome> wait() const {
    return execution->wait([](Stream, std::string_view, const WaitLimit&) { return Result<>(); },
                           [](agent::Limit) {});
  }

  Fd socket;
  std::shared_ptr<Execution> execution;
};

}  // namespace

TEST_CASE("a message that is oversized, malformed or out of turn is an error") {
  const std::array<std::pair<std::string, const char*>, 5> lies{{
      {"\x0e\0\0\0\xff\xff\xff\xff"s, "is over"},
      {agent::make_frame(Kind::exit, "short"), "malformed"},
      {agent::make_frame(Kind::claim), "out of turn"},
      {agent::make_frame(Kind::limit, agent::encode(99)), "does not exist"},
      {agent::make_frame(Kind::failure, "\xff"), "agent failed"},
  }};
  for (const auto& lie : lies) {
    const FakeAgent agent;
    must(write_all(agent.socket.get(), lie.first));
    CHECK(fails_with(agent.wait(), lie.second));
  }
}

TEST_CASE("an agent that never stops talking still times out") {
  const FakeAgent agent(10ms);
  const std::jthread flood([&] {
    while (agent::send_frame(agent.socket.get(), Kind::output, "more")) std::this_thread::sleep_for(100us);
  });
  CHECK(must(agent.wait()).exit_code == timeout_status);
}

TEST_CASE("a late claim of success does not undo a cancellation") {
  const FakeAgent agent;
  agent.execution->cancel(SIGTERM);
  must(agent::send_frame(agent.socket.get(), Kind::exit, agent::encode(agent::Exit{})));
  const Outcome outcome = must(agent.wait());
  CHECK(outcome.reason == Reason::cancelled);
  CHECK(outcome.exit_code == 143);
}

TEST_CASE("a message decodes to what was encoded, and no part of one decodes") {
  std::mt19937 random(7);
  for (int round = 0; round < 50; ++round) {
    agent::Exec exec{.directory = std::string(random() % 9, '\0'), .terminal = random() % 2 == 0};
    exec.argv.resize(random() % 4, std::string(random() % 20, static_cast<char>(random())));
    const std::string bytes = agent::encode(exec);
    CHECK(agent::encode(must(agent::decode<agent::Exec>(bytes))) == bytes);
    CHECK_FALSE(agent::decode<agent::Exec>(bytes.substr(0, random() % bytes.size())));
  }
  CHECK_FALSE(agent::decode<agent::Exec>(std::string(8, '\xff')));
}
