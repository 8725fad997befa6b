// What E2B's routes parse beyond JSON: forms, gzip, Connect's frames, queries and times. However a body is
// cut into pieces, it must read the same.
#include "gateway/e2b/connect.h"
#include "lib/base/text.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

using namespace gateway::e2b;

enum Kind : std::uint8_t { form, gzip, frames, texts, kind_count };

NextBytes in_pieces(std::string_view bytes, std::size_t size) {
  return [bytes, size]() mutable -> Result<std::string> {
    std::string piece(bytes.substr(0, size));
    bytes.remove_prefix(piece.size());
    return piece;
  };
}

Result<std::string> read_all(const NextBytes& next) {
  std::string all;
  for (std::string piece; !(piece = TRY(next())).empty();) {
    all += piece;
    if (all.size() > 1 << 20) return fail("it is too long to compare");
  }
  return all;
}

Result<std::string> decode(int kind, const NextBytes& next) {
  if (kind == gzip) return read_all(gunzip(next));
  std::string all;
  if (kind == frames) {
    std::string pending;
    for (Json message; !(message = TRY(read_message(next, pending))).is_null();) all += dump_json(message);
    return all;
  }
  FormReader reader = TRY(FormReader::open("multipart/form-data; boundary=b", next));
  while (const auto name = TRY(reader.next_file())) {
    const std::string content = TRY(read_all([&] { return reader.read(); }));
    EXPECT(content.find("\r\n--b") == std::string::npos);
    all += *name + "=" + content;
  }
  return all;
}

}  // namespace

void run(Input input) {
  const int kind = input.byte() % kind_count;
  const std::size_t size = 1 + input.byte();
  const std::string_view bytes = input.rest();
  if (kind == texts) {
    (void)parse_query(bytes);
    const auto time = parse_time(std::string(bytes));
    const bool has_four_digits = time > 0 && time < 253'402'300'800'000;
    return EXPECT(!has_four_digits || parse_time(format_time(*time)) == time);
  }
  EXPECT(decode(kind, in_pieces(bytes, size)).value_or("!") ==
         decode(kind, in_pieces(bytes, SIZE_MAX)).value_or("!"));
}

std::vector<std::string> seeds() {
  const std::string head = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a%22\"\r\n\r\n";
  const std::string zipped = *from_hex("1f8b08000000000000034b4c4a0600c241243503000000");
  const std::string frame = *from_hex("0000000002") + "{}";
  return {byte(form) + byte(0) + head + "one\r\n-\r\n" + head + "\r\n--b--\r\n",
          byte(gzip) + byte(2) + zipped + zipped, byte(frames) + byte(0) + frame + frame,
          byte(texts) + byte(0) + "2026-01-02T03:04:05.678+01:00", byte(texts) + byte(0) + "a=b%20c&a=d+e&f"};
}

}  // namespace mayfly::fuzz
