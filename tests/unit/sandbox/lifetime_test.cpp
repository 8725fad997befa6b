#include "sandbox/session/lifetime.h"

#include <poll.h>

#include <future>
#include <latch>
#include <thread>

#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using enum Lifetime::Purpose;
using enum Lifetime::State;

const Outcome cancelled{Reason::cancelled, 137};

// Stands in for a sandbox, and notes what is done to it.
class Fake final : public Lifetime {
 public:
  explicit Fake(Deadline deadline = no_deadline, Duration grace = 10min, Fd death = must(make_event()))
      : Lifetime(must(Events::create()), deadline, death.get(), grace), death_(std::move(death)) {}

  std::jthread keep() {
    return std::jthread([this] { run_to_end([this](const FinalReport&) { told_owner = true; }); });
  }

  void die() const { signal_event(death_.get()); }
  bool has_ended() const { return wait_for(end_event(), POLLIN, after(20ms)).has_value(); }

  std::atomic<int> kills = 0;
  std::atomic<int> finishes = 0;
  std::atomic<bool> told_owner = false;
  // Deliberately unguarded, so that TSan sees any use that is not ordered before the release.
  std::unique_ptr<int> sandbox = std::make_unique<int>(0);

 private:
  void kill_vm() override { kills += *sandbox + 1; }
  Failure explain_death() override { return fail("it died"); }
  void release() override { sandbox.reset(); }
  FinalReport finish(const Result<Outcome>& outcome) override {
    ++finishes;
    if (!outcome) return {.error = outcome.error()};
    return {.outcome = *outcome};
  }

  Fd death_;
};

void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(1ms);
}

TEST_CASE("while a sandbox is held alone other requests wait, and then go on or learn of its end") {
  Fake fake;
  const auto keeper = fake.keep();
  for (const bool ends : {false, true}) {
    auto token = fake.hold(alone);
    auto request = std::async(std::launch::async, [&] { return fake.hold(task) != nullptr; });
    CHECK(request.wait_for(20ms) == std::future_status::timeout);
    if (ends) fake.ask_to_end(Outcome{Reason::paused});
    token.reset();
    CHECK(request.get() == !ends);
  }
  CHECK(fake.is_ending_as(Reason::paused));
}

TEST_CASE("a sandbox is idle from the end of its last task, whatever else holds it") {
  Fake fake;
  fake.set_idle_timeout(50ms);
  auto running = fake.hold(task);
  auto listing = fake.hold(query);
  auto syncing = fake.hold(write_back);
  const auto keeper = fake.keep();
  std::this_thread::sleep_for(120ms);
  CHECK(fake.state() != ending);
  const auto released = Clock::now();
  running.reset();
  await([&] { return fake.state() == ending; });
  CHECK(since(released) >= 50ms);
  listing.reset();
  CHECK(!fake.has_ended());
  syncing.reset();
  CHECK(fake.wait_for_end().outcome.reason == Reason::idle);
}

TEST_CASE("the tasks that are stopped for an end that is then refused do not stop later ones") {
  Fake fake;
  auto running = fake.hold(task);
  const std::stop_callback on_stop(fake.stop_token(), [&] { running.reset(); });
  {
    const auto token = fake.hold(alone);
    fake.stop_holders();
    CHECK(running == nullptr);
  }
  CHECK(!fake.stop_token().stop_requested());
  CHECK(fake.state() == idle);
}

TEST_CASE("a sandbox ends at its deadline, and its owner hears of that first") {
  Fake fake(after(5ms));
  const auto keeper = fake.keep();
  CHECK(fake.wait_for_end().outcome.exit_code == timeout_status);
  CHECK(fake.told_owner);
  CHECK(fake.has_ended());
  CHECK(fake.hold(task) == nullptr);
}

TEST_CASE("a deadline moves either way") {
  Fake fake(after(10ms));
  fake.move_deadline(after(10min));
  const auto keeper = fake.keep();
  CHECK(!fake.has_ended());
  fake.move_deadline(after(1ms));
  CHECK(fake.wait_for_end().outcome.exit_code == timeout_status);
}

TEST_CASE("a teardown waits for the answer to the client, but only so long") {
  Fake fake;
  auto keeper = fake.keep();
  std::shared_ptr<void> delay;
  SUBCASE("the answer is given") {
    delay = fake.delay_teardown(10min);
    fake.ask_to_end(cancelled);
    fake.wait_for_end();
    std::this_thread::sleep_for(20ms);
    CHECK(fake.sandbox);
    delay.reset();
  }
  SUBCASE("the client never takes it") {
    delay = fake.delay_teardown(5ms);
    fake.ask_to_end(cancelled);
  }
  keeper.join();
  CHECK_FALSE(fake.sandbox);
}

TEST_CASE("a sandbox ends when its VM dies") {
  Fake fake;
  const auto keeper = fake.keep();
  CHECK(fake.state() == idle);
  fake.die();
  CHECK(fake.wait_for_end().error->message == "it died");
}

TEST_CASE("the first outcome stands, but for that of the sandbox's one command") {
  Fake fake;
  const auto keeper = fake.keep();
  auto token = fake.hold(task);
  CHECK(fake.state() == running);
  fake.ask_to_end(cancelled);
  fake.ask_to_end(Outcome{Reason::exit, 1});
  CHECK(fake.state() == ending);
  int expected = cancelled.exit_code;
  SUBCASE("with no word from the command") {}
  SUBCASE("with one") { fake.conclude(Outcome{Reason::exit, expected = 7}); }
  token.reset();
  CHECK(fake.wait_for_end().outcome.exit_code == expected);
}

TEST_CASE("a task is left alone until the time that it was given, which can be brought forward") {
  Fake fake;
  const auto keeper = fake.keep();
  auto token = fake.hold(task);
  fake.ask_to_end(cancelled, after(10min));
  CHECK(!fake.has_ended());
  CHECK(!fake.stop_token().stop_requested());
  fake.ask_to_end(cancelled);
  await([&] { return fake.stop_token().stop_requested(); });
  CHECK(!fake.has_ended());
  token.reset();
  fake.wait_for_end();
  CHECK(fake.kills == 0);
}

TEST_CASE("the VM is killed under a task that does not stop, and never under a write-back") {
  for (const auto purpose : {task, write_back}) {
    Fake fake(no_deadline, 1ms);
    const auto keeper = fake.keep();
    auto token = fake.hold(purpose);
    fake.ask_to_end(cancelled);
    await([&] { return purpose == task ? fake.kills > 0 : fake.stop_token().stop_requested(); });
    CHECK(!fake.has_ended());
    CHECK(fake.kills == (purpose == task ? 1 : 0));
    token.reset();
    fake.wait_for_end();
  }
}

TEST_CASE("threads that use, end and abandon a sandbox at once never touch it after its release") {
  for (int round = 0; round < 50; ++round) {
    Fake fake;
    std::atomic<int> late_uses = 0;
    {
      std::latch start(6);
      std::vector<std::jthread> threads;
      threads.push_back(fake.keep());
      for (int number = 0; number < 6; ++number) {
        threads.emplace_back([&, number] {
          start.arrive_and_wait();
          for (int step = 0; step < 20; ++step) {
            const auto token = fake.hold(number % 2 == 0 ? task : write_back);
            if (token) late_uses += fake.finishes + *fake.sandbox;
            if (step == round % 20 && number < 2) fake.ask_to_end(cancelled);
            if (number == 5) fake.abandon();
          }
          fake.wait_for_end();
          fake.abandon();
        });
      }
    }
    CHECK(late_uses == 0);
    CHECK(fake.finishes == 1);
  }
}

}  // namespace
}  // namespace mayfly
