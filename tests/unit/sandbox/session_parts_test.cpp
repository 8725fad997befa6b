// The parts of a session that need no VM.
#include <random>

#include "agent/output_tail.h"
#include "lib/policy/spec.h"
#include "lib/rules/rule_change.h"
#include "sandbox/quota.h"
#include "sandbox/session/cell_outputs.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using Texts = std::vector<std::string>;

TEST_CASE("a tail gives exactly the latest bytes, each with its stream") {
  std::mt19937 dice(7);
  agent::OutputTail tail(37);
  std::string all;  // a byte from stderr is in upper case
  std::size_t forgotten = 0;
  for (int step = 0; step < 2000; ++step) {
    const bool is_error = dice() % 2 == 0;
    std::string bytes(dice() % 50, ' ');
    for (char& byte : bytes) byte = static_cast<char>((is_error ? 'A' : 'a') + dice() % 26);
    tail.add(is_error, bytes);
    all += bytes;
    if (dice() % 20 == 0) {
      tail.forget();
      forgotten = all.size();
    }

    const std::size_t from =
        dice() % 2 == 0 ? 0 : all.size() - std::min<std::size_t>(all.size(), dice() % 40);
    const std::size_t first = std::max({from, forgotten, all.size() - std::min<std::size_t>(all.size(), 37)});
    std::string read;
    for (auto piece = tail.read(from, 9); !piece.bytes.empty(); piece = tail.read(first + read.size(), 9)) {
      REQUIRE((piece.offset == first + read.size() && piece.bytes.size() <= 9));
      for (const char byte : piece.bytes) REQUIRE(piece.is_error == (byte < 'a'));
      read += piece.bytes;
    }
    REQUIRE(read == all.substr(first));
  }
}

TEST_CASE("a cell's results are read wherever the stream is cut, and forged ones are refused") {
  using agent::encode;
  std::vector<agent::CellOutput> taken;
  const auto feed = [&](CellOutputReader& reader, std::string_view bytes) {
    return reader.feed(bytes, [&](agent::CellOutput& output) {
      taken.push_back(output);
      return Result<>();
    });
  };
  const std::string one = encode(encode(agent::CellOutput{.data = {{"text/plain", "42"}}}));
  CellOutputReader reader;
  for (const char byte : one + one) must(feed(reader, {&byte, 1}));
  CHECK((taken.size() == 2 && taken[1].data.at("text/plain") == "42"));

  for (const auto& [forged, words] : {std::pair(encode(agent::max_cell_output_size + 1), "size"),
                                      {encode(0), "size"},
                                      {encode(encode(0) + encode(65)), "forms"},
                                      {encode(encode(0) + encode(1)), "malformed"},
                                      {encode(encode(3) + encode(0)), "no known type"}}) {
    CellOutputReader fresh;
    CHECK(fails_with(feed(fresh, forged), words));
  }
}

TEST_CASE("a quota refuses past its own bound and past the wider one, and gets its room back") {
  Quota wide(3, "in all");
  Quota first(2, "here", [&] { return wide.take(); });
  Quota second(2, "there", [&] { return wide.take(); });
  std::vector rooms{must(first.take()), must(first.take())};
  CHECK(fails_with(first.take(), "2 here"));
  rooms.push_back(must(second.take()));
  CHECK(second.take().error().kind == ErrorKind::full);
  rooms.clear();
  CHECK(wide.used() + first.used() + second.used() == 0);
}

TEST_CASE("ports as people type them") {
  for (const auto& [text, side] : {std::pair("8080:80", "127.0.0.1:8080"),
                                   {"0.0.0.0:1:80/tcp", "0.0.0.0:1"},
                                   {"[::1]:0:80", "[::1]:0"},
                                   {"localhost:5:80", "127.0.0.1:5"}}) {
    const PortSpec port = must(PortSpec::parse(text));
    CHECK((port.host_side() == side && port.guest_port == 80));
  }
  for (const char* text : {"", "80", "1:0", "65536:80", "1:2:3", "host:1:80", "53:53/udp", "1-2:80"})
    CHECK(!PortSpec::parse(text));
}

}  // namespace
}  // namespace mayfly
