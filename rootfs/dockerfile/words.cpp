#include "rootfs/dockerfile/words.h"

#include "lib/base/glob.h"
#include "lib/base/units.h"

namespace mayfly::rootfs::dockerfile {
namespace {

// Against variables that are defined by each other, and double with every line.
constexpr std::size_t max_expansion = 4 * MiB;
constexpr int max_nesting = 32;

// A pattern is tried at every length, which takes time in the square of the value's.
constexpr std::size_t max_trimmed = 4 * KiB;

// ${NAME#PATTERN}, and the same with ##, % and %%.
std::string without_match(const std::string& value, const std::string& pattern, bool at_start, bool longest) {
  for (std::size_t step = 0; step <= value.size(); ++step) {
    const std::size_t length = longest ? value.size() - step : step, rest = value.size() - length;
    if (glob_fits(pattern, value.substr(at_start ? 0 : rest, length)))
      return value.substr(at_start ? length : 0, rest);
  }
  return value;
}

class Reader {
 public:
  enum class Place { word, quotes, braces, document };

  Reader(const Expander& expander, std::string_view text) : expander_(expander), rest_(text) {}

  // Reads up to the end of the place, and past its closing mark.
  Result<std::string> read(Place place, int depth = 0) {
    if (depth > max_nesting) return fail("variables nest deeper than {} levels", max_nesting);
    const bool knows_quotes = place == Place::word || place == Place::braces;
    std::string text;
    while (!rest_.empty()) {
      if (text.size() > max_expansion) return fail("its text grows past {}", format_size(max_expansion));
      if ((place == Place::quotes && take("\"")) || (place == Place::braces && take("}"))) return text;
      if (take("$")) {
        text += TRY(read_variable(depth));
      } else if (knows_quotes && take("\"")) {
        text += TRY(read(Place::quotes, depth + 1));
      } else if (knows_quotes && take("'")) {
        const std::size_t end = rest_.find('\'');
        if (end == std::string_view::npos) return fail("a single quote is not closed");
        text += rest_.substr(0, end);
        rest_.remove_prefix(end + 1);
      } else {
        if (rest_[0] == expander_.escape && rest_.size() > 1 && can_escape(rest_[1], place))
          rest_.remove_prefix(1);
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    if (place == Place::quotes) return fail("a double quote is not closed");
    if (place == Place::braces) return fail("a ${{ is not closed");
    return text;
  }

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  bool can_escape(char next, Place place) const {
    if (place == Place::word || place == Place::braces) return true;
    return next == '$' || next == expander_.escape || (next == '"' && place == Place::quotes);
  }

  Result<std::string> read_variable(int depth) {
    const bool has_braces = take("{");
    std::string name;
    for (; !rest_.empty() && (std::isalnum(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '_');
         rest_.remove_prefix(1))
      name += rest_[0];
    if (name.empty() && has_braces) return fail("a ${{ names no variable");
    if (name.empty()) return "$";
    const Variables* variables = expander_.variables;
    const bool is_set = variables != nullptr && variables->contains(name);
    const std::string value = is_set ? variables->at(name) : "";
    if (expander_.budget != nullptr) TRY(expander_.budget->spend(value.size()));
    if (!has_braces || take("}")) return value;

    for (const std::string_view mark : {"##", "#", "%%", "%"}) {
      if (!take(mark)) continue;
      if (value.size() > max_trimmed)
        return fail("${{{}{}...}} needs a value of at most {}", name, mark, format_size(max_trimmed));
      return without_match(value, TRY(read(Place::braces, depth + 1)), mark[0] == '#', mark.size() == 2);
    }
    const bool counts = take(":") ? !value.empty() : is_set;
    const char mark = rest_.empty() ? '\0' : rest_[0];
    if (!take("-") && !take("+") && !take("?"))
      return fail("of the forms of ${{{}...}}, only those with - + ? # and % are supported", name);
    const std::string other = TRY(read(Place::braces, depth + 1));
    if (mark == '?' && !counts && variables != nullptr)
      return fail("{}: {}", name, other.empty() ? "it has no value" : other);
    if (mark == '+') return counts ? other : "";
    return counts ? value : other;
  }

  const Expander& expander_;
  std::string_view rest_;
};

}  // namespace

Result<> TextBudget::spend(std::size_t bytes) {
  constexpr std::size_t most = 16 * MiB;
  spent_ += bytes;
  if (spent_ > most)
    return fail("the Dockerfile's variables expand to more than {} in all", format_size(most));
  return {};
}

Words split_words(std::string_view text, char escape) {
  Words words(1);
  char quote = 0;
  int braces = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if ((next == ' ' || next == '\t') && quote == 0 && braces == 0) {
      if (!words.back().empty()) words.emplace_back();
      continue;
    }
    words.back() += next;
    if (next == escape && quote != '\'' && at + 1 < text.size()) {
      words.back() += text[++at];
    } else if (quote != 0) {
      if (next == quote) quote = 0;
    } else if (next == '"' || next == '\'') {
      quote = next;
    } else if (text.substr(at).starts_with("${")) {
      ++braces;
    } else if (next == '}' && braces > 0) {
      --braces;
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

Result<std::string> Expander::word(std::string_view text) const {
  return Reader(*this, text).read(Reader::Place::word);
}

Result<std::string> Expander::document(std::string_view text) const {
  return Reader(*this, text).read(Reader::Place::document);
}

}  // namespace mayfly::rootfs::dockerfile
