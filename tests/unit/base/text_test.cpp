#include "lib/base/text.h"

#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/sha256.h"
#include "lib/base/units.h"
#include "tests/unit/checks.h"

using namespace mayfly;
using namespace std::literals;

TEST_CASE("sizes are binary however they are spelt") {
  for (const char* text : {"512M", "512MB", "512m", "0.5GiB", " 512 MiB ", "524288k", "536870912"}) {
    CHECK(must(parse_size(text)) == 512 * MiB);
  }
  for (const char* text : {"", "M", "-1M", "1e3", "12X", "1,5G", "1.2.3M", "5MBs", "1G1M"}) {
    CHECK(fails_with(parse_size(text), "not a size"));
  }
  CHECK(fails_with(parse_size("99999999999T"), "too large"));
  CHECK(format_size(1536 * MiB) == "1.5 GiB");
}

TEST_CASE("durations add their parts") {
  CHECK(must(parse_duration("90s")) == 90s);
  CHECK(must(parse_duration("90")) == 90s);
  CHECK(must(parse_duration("1h30m")) == 90min);
  CHECK(must(parse_duration("1h 30min")) == 90min);
  CHECK(must(parse_duration("0.25s")) == 250ms);
  for (const char* text : {"", "s", "-5s", "1h30", "5 years", "1:30"}) {
    CHECK(fails_with(parse_duration(text), "not a duration"));
  }
  CHECK(format_duration(5410s) == "1h30m10s");
}

TEST_CASE("printable text cannot steer a terminal") {
  CHECK(printable("数据 é") == "数据 é");
  CHECK(printable("a\x1b[2J\n") == "a\\x1b[2J\\x0a");
  CHECK(printable("\xc2\x9b") == "\\xc2\\x9b");
  CHECK(printable("\xc0\xaf\xed\xa0\x80") == "\\xc0\\xaf\\xed\\xa0\\x80");
  CHECK_FALSE(is_utf8("\xe6\x95"));
}

TEST_CASE("text files read the same as Windows saves them") {
  CHECK(decode_text_file("\xef\xbb\xbfx=1") == "x=1");
  CHECK(decode_text_file("\xff\xfex\0\x70\x65\x3d\xd8\x00\xde"sv) == "x数😀");
  CHECK(decode_text_file("\xfe\xff\0x\x65\x70\xd8\x3d\xde\x00"sv) == "x数😀");
  CHECK(decode_text_file("\xff\xfe"sv).empty());
  CHECK(split_lines("a\r\n\nb") == std::vector<std::string_view>{"a", "", "b"});
}

TEST_CASE("shell words and hashes") {
  CHECK(shell_quote("it's $x") == R"('it'\''s $x')");
  CHECK(from_hex(to_hex("\x00\xff"sv)) == "\x00\xff"s);
  CHECK(sha256("abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("JSON faults name their place") {
  CHECK(fails_with(parse_json("{\n\"a\": ?}"), "line 2"));
  CHECK(fails_with(parse_json(std::string(100000, '[')), "nests deeper"));
  CHECK(must(parse_json('"' + std::string(100, '[') + '"')).is_string());

  const Json value = must(parse_json(R"({"cpus": -1, "memroy": 2})"));
  JsonObject object(value, "policy");
  CHECK_FALSE(object.integer("cpus", 1, 32));
  CHECK_FALSE(object.text("memory"));
  CHECK(fails_with(object.status(), "policy.cpus: expected a whole number from 1 to 32"));
  CHECK(fails_with(object.finish(), "'policy.memroy'; the nearest known key is 'memory'"));
}
