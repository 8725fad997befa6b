// The records that Mayfly keeps on disk and that every later release must open.
//
// A record is a line with its format's name and version, a line with the fields of each structure in it, an
// empty line, and then the values as lib/base/wire.h encodes them:
//
//   mayfly plan 2
//   plan: changes, findings, failure
//   node: kind, mode, mtime
//
// A reader goes by those names. So a member that is added to a structure and to its MAYFLY_STORED changes no
// format: it keeps its default where a record lacks it. Any other change needs a new version here, a
// migration in sandbox/migrations.cpp, and a sample in tests/fixtures.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "lib/base/files.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"

namespace mayfly::stored {

struct Format {
  std::string first_line(unsigned number) const;

  std::string_view name;
  unsigned version;
  bool was_in_0_2 = false;  // as version 1, which lacks the lines with the fields
};

inline constexpr Format checkpoint{"mayfly-checkpoint", 2, true};
inline constexpr Format checkpoint_contents{"mayfly checkpoint contents", 2};
inline constexpr Format saved_workspace{"mayfly workspace", 2};
inline constexpr Format mount_record{"mayfly mount record", 1};
inline constexpr Format intent_record{"mayfly ticket", 2, true};
inline constexpr Format plan{"mayfly plan", 2, true};
inline constexpr Format provenance{"mayfly provenance", 2, true};
inline constexpr Format sent_mounts{"mayfly-sent-mounts", 2, true};
inline constexpr Format waiting_changes{"mayfly waiting changes", 1};
inline constexpr Format live_mark{"mayfly live mark", 1};

// A layout for wire::Encoder that notes which structures it has met.
class FieldListWriter {
 public:
  template <typename T>
  void visit(auto& encoder, T& structure) {
    if (std::ranges::count(met_, &T::field_list) == 0) met_.push_back(&T::field_list);
    structure.fields(encoder);
  }

  std::string lines() const;

 private:
  std::vector<const wire::FieldList*> met_;
};

// A layout for wire::Decoder that reads each structure's members in the order that a record gives.
class FieldListReader {
 public:
  template <typename T>
  void visit(auto& decoder, T& structure) {
    const std::vector<std::size_t>& order = order_of(T::field_list);
    if (order.empty()) decoder.refuse();
    for (const std::size_t wanted : order) {
      auto read_wanted = [&](auto&... members) {
        std::size_t index = 0;
        ((index++ == wanted ? decoder(members) : void()), ...);
      };
      structure.fields(read_wanted);
    }
  }

  std::string_view lines;
  bool met_unknown_field = false;

 private:
  // For each stored field, the index of its member. Empty if the structure cannot be read.
  const std::vector<std::size_t>& order_of(const wire::FieldList& known);

  std::map<const wire::FieldList*, std::vector<std::size_t>> orders_;
};

// What follows a record's first line.
struct Body {
  static Body parse(std::string_view bytes, bool is_from_0_2);

  std::string_view field_lists;
  std::string_view values;
};

// Its errnum is EPROTO if a later release may have written the record, which must then be left alone.
Failure unreadable(std::string_view what, bool may_be_later);

Result<Body> find_body(const Format& format, std::string_view bytes, std::string_view what);

template <typename Record>
std::string encode_body(const Record& record) {
  wire::Encoder<FieldListWriter> encoder;
  encoder(record);
  return encoder.layout.lines() + encoder.bytes;
}

// `what` names the record in an error.
template <typename Record>
Result<Record> decode_body(const Body& body, std::string_view what) {
  Record record{};
  wire::Decoder<FieldListReader> decoder(body.values);
  decoder.layout.lines = body.field_lists;
  decoder(record);
  if (!decoder.read_exactly()) return unreadable(what, decoder.layout.met_unknown_field);
  return record;
}

template <typename Record>
std::string encode(const Format& format, const Record& record) {
  return format.first_line(format.version) + encode_body(record);
}

template <typename Record>
Result<Record> decode(const Format& format, std::string_view bytes, std::string_view what) {
  return decode_body<Record>(TRY(find_body(format, bytes, what)), what);
}

template <typename Record>
Result<Record> read(const Format& format, const std::string& path) {
  return decode<Record>(format, TRY(read_file(path, 4 * GiB)), path);
}

template <typename Record>
Result<> replace(const Format& format, const std::string& path, const Record& record) {
  return replace_file(path, encode(format, record));
}

}  // namespace mayfly::stored
