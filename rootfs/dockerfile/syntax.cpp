#include "rootfs/dockerfile/syntax.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/text.h"

namespace mayfly::rootfs::dockerfile {
namespace {

struct Form {
  Verb verb;
  Words flags;
};

const std::map<std::string, Form>& forms() {
  using enum Verb;
  static const std::map<std::string, Form> all{{"from", {from, {"platform"}}},
                                               {"arg", {arg}},
                                               {"env", {env}},
                                               {"label", {label}},
                                               {"run", {run}},
                                               {"copy", {copy, {"from", "chown", "chmod", "link"}}},
                                               {"add", {add, {"chown", "chmod", "link"}}},
                                               {"workdir", {workdir}},
                                               {"user", {user}},
                                               {"shell", {shell}},
                                               {"entrypoint", {entrypoint}},
                                               {"cmd", {cmd}},
                                               {"expose", {passed_over}},
                                               {"healthcheck", {passed_over}},
                                               {"maintainer", {passed_over}},
                                               {"stopsignal", {passed_over}},
                                               {"volume", {passed_over}}};
  return all;
}

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text = trim(text.substr(word.size()));
  return word;
}

std::optional<Words> parse_list(std::string_view text) {
  const Json json = text.starts_with('[') ? parse_json(text).value_or(Json()) : Json();
  if (!json.is_array() ||
      !std::all_of(json.begin(), json.end(), [](const Json& item) { return item.is_string(); }))
    return std::nullopt;
  return json.get<Words>();
}

// Words such as <<END, 2<<-"END" and << END, outside a shell's arithmetic.
Result<std::vector<HereDocument>> find_documents(const Words& words) {
  std::vector<HereDocument> documents;
  bool in_arithmetic = false;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (word.find("((") != std::string::npos) in_arithmetic = true;
    const std::size_t start = word.find_first_not_of("0123456789");
    const bool is_mark = !in_arithmetic && start != std::string::npos && word.compare(start, 2, "<<") == 0;
    if (word.find("))") != std::string::npos) in_arithmetic = false;
    if (!is_mark || word.find('<', start + 2) != std::string::npos) continue;
    std::string name = word.substr(start + (word.compare(start, 3, "<<-") == 0 ? 3 : 2));
    if (name.empty() && at + 1 < words.size()) name = words[at + 1];
    const std::string unquoted = TRY(Expander().word(name));
    documents.push_back({word, unquoted, "", name.find_first_of("\"'\\") == std::string::npos});
    if (documents.back().name.empty()) return fail("a here-document has no name");
  }
  return documents;
}

Result<> read_pairs(Instruction& instruction) {
  const Words& words = instruction.words;
  const bool needs_values = instruction.verb != Verb::arg;
  if (needs_values && words.size() > 1 && words[0].find('=') == std::string::npos) {
    instruction.pairs.emplace_back(words[0],
                                   trim(std::string_view(instruction.rest).substr(words[0].size())));
    return {};
  }
  for (const auto& word : words) {
    const std::size_t mark = word.find('=');
    if (mark == 0 || (needs_values && mark == std::string::npos))
      return fail("expected NAME=VALUE, but got '{:.100}'", word);
    instruction.pairs.emplace_back(word.substr(0, mark), std::nullopt);
    if (mark != std::string::npos) instruction.pairs.back().second = word.substr(mark + 1);
  }
  return {};
}

Result<> check_copy(const Instruction& instruction) {
  if (instruction.words.size() < 2) return fail("expected a source and a destination");
  const auto mode = instruction.flags.find("chmod");
  if (mode != instruction.flags.end() && mode->second.find('$') == std::string::npos)
    TRY(parse_mode(mode->second));
  if (instruction.verb == Verb::add && std::ranges::any_of(instruction.words, is_url))
    return with_hint(fail("ADD takes only local files"),
                     "fetch it with RUN, where the build's network rules apply");
  return {};
}

// Makes the checks that do not depend on any variable's value.
Result<> check(const Instruction& instruction, char escape) {
  const Words& words = instruction.words;
  const Verb verb = instruction.verb;
  if (instruction.text.find('\0') != std::string::npos) return fail("it holds a NUL character");
  if (instruction.rest.empty() || (verb == Verb::run && words.empty())) return fail("it needs an argument");
  if (verb == Verb::shell && (!instruction.is_list || words.empty()))
    return fail(R"(expected a list such as ["/bin/bash", "-c"])");
  if (verb == Verb::run || verb == Verb::shell || verb == Verb::entrypoint || verb == Verb::cmd) return {};
  const Expander expander{.escape = escape};
  for (const auto& word : words) TRY(expander.word(word));
  for (const auto& [name, value] : instruction.flags) TRY(expander.word(value));
  for (const HereDocument& document : instruction.documents) {
    if (document.expands) TRY(expander.document(document.body));
  }
  if (verb == Verb::from && words.size() != 1 && (words.size() != 3 || to_lower(words[1]) != "as"))
    return fail("expected FROM IMAGE, or FROM IMAGE AS NAME");
  if (verb == Verb::user && words.size() != 1) return fail("expected one user");
  return verb == Verb::copy || verb == Verb::add ? check_copy(instruction) : Result<>();
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lines_(split_lines(text)) {}

  Result<Dockerfile> run() {
    TRY(read_directives());
    for (std::size_t count = 1; skip_comments(); ++count) {
      Instruction instruction{.line = next_ + 1};
      if (count > max_instructions)
        return instruction.blame(fail("there are more than {} instructions", max_instructions).value());
      const auto added = read(instruction).and_then([&] { return add(instruction); });
      if (!added) return instruction.blame(added.error());
    }
    if (file_.stages.empty()) return fail("there is no FROM");
    return std::move(file_);
  }

 private:
  // Comments of the form "# name=value" at the very top.
  Result<> read_directives() {
    for (; next_ < lines_.size() && lines_[next_].starts_with('#'); ++next_) {
      const std::string_view line = lines_[next_].substr(1);
      const std::size_t mark = line.find('=');
      if (mark == std::string_view::npos) break;
      const std::string name = to_lower(trim(line.substr(0, mark)));
      const std::string_view value = trim(line.substr(mark + 1));
      if (name != "escape" && name != "syntax" && name != "check") break;
      if (name == "syntax" && value.find("docker/dockerfile") == std::string_view::npos)
        return fail("line {}: the syntax '{:.100}' is not supported", next_ + 1, value);
      if (name == "escape" && value != "\\" && value != "`")
        return fail("line {}: the escape must be \\ or `", next_ + 1);
      if (name == "escape") file_.escape = value[0];
    }
    return {};
  }

  // Returns whether a line is left.
  bool skip_comments() {
    while (next_ < lines_.size() && (trim(lines_[next_]).empty() || trim(lines_[next_]).starts_with('#')))
      ++next_;
    return next_ < lines_.size();
  }

  std::string join_continued_lines() {
    std::string text;
    while (skip_comments()) {
      const std::string_view line = lines_[next_++];
      const std::size_t last = line.find_last_not_of(" \t\r");
      const bool continues = last != std::string_view::npos && line[last] == file_.escape &&
                             (last == 0 || line[last - 1] != file_.escape);
      text += continues ? line.substr(0, last) : line;
      if (!continues) break;
    }
    return std::string(trim(text));
  }

  Result<> read_body(HereDocument& document) {
    const bool drops_tabs = document.mark.find("<<-") != std::string::npos;
    while (next_ < lines_.size()) {
      std::string_view line = lines_[next_++];
      while (drops_tabs && line.starts_with('\t')) line.remove_prefix(1);
      if (line == document.name) return {};
      document.body.append(line).push_back('\n');
    }
    return fail("the here-document {:.100} has no end", document.name);
  }

  Result<> read(Instruction& instruction) {
    instruction.text = join_continued_lines();
    std::string_view rest = instruction.text;
    const std::string_view keyword = take_word(rest);
    const auto form = forms().find(to_lower(keyword));
    if (form == forms().end()) return fail("the instruction {:.100} is not supported", keyword);
    const Verb verb = instruction.verb = form->second.verb;
    if (verb == Verb::passed_over) return {};
    while (rest.starts_with("--")) {
      const std::string_view flag = take_word(rest).substr(2);
      const std::string name(flag.substr(0, flag.find('=')));
      if (std::ranges::count(form->second.flags, name) == 0)
        return fail("{} --{:.100} is not supported", keyword, name);
      if (flag.size() <= name.size() + 1 && name != "link") return fail("--{} needs a value", name);
      instruction.flags[name] = flag.substr(std::min(name.size() + 1, flag.size()));
    }
    instruction.rest = rest;
    const auto list =
        verb == Verb::user || verb == Verb::workdir || verb == Verb::from ? std::nullopt : parse_list(rest);
    instruction.is_list = list.has_value();
    instruction.words = list ? *list : split_words(rest, file_.escape);
    if (verb == Verb::arg || verb == Verb::env || verb == Verb::label) TRY(read_pairs(instruction));
    if (!list && (verb == Verb::run || verb == Verb::copy || verb == Verb::add)) {
      instruction.documents = TRY(find_documents(instruction.words));
      for (HereDocument& document : instruction.documents) TRY(read_body(document));
    }
    return check(instruction, file_.escape);
  }

  Result<> add(const Instruction& instruction) {
    if (instruction.verb == Verb::from) {
      const std::string name = instruction.words.size() == 3 ? to_lower(instruction.words[2]) : "";
      if (!name.empty() && std::ranges::count(file_.stages, name, &Stage::name) > 0)
        return fail("there is a stage named '{:.100}' already", name);
      file_.stages.push_back({instruction, name});
    } else if (!file_.stages.empty()) {
      file_.stages.back().steps.push_back(instruction);
    } else if (instruction.verb == Verb::arg) {
      file_.arguments.push_back(instruction);
    } else {
      return fail("only ARG may come before the first FROM");
    }
    return {};
  }

  const std::vector<std::string_view> lines_;
  std::size_t next_ = 0;
  Dockerfile file_;
};

}  // namespace

Failure Instruction::blame(const Error& error) const {
  return in_context(fmt::format("line {}", line), error);
}

Result<Dockerfile> Dockerfile::parse(std::string_view bytes) {
  const std::string text = decode_text_file(bytes);
  return Parser(text).run();
}

Result<std::uint32_t> parse_mode(const std::string& text) {
  std::uint32_t mode = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mode, 8);
  if (error != std::errc() || end != text.data() + text.size() || mode > 07777)
    return fail("--chmod takes octal digits, and not '{:.100}'", text);
  return mode;
}

bool is_url(std::string_view source) {
  return source.find("://") != std::string_view::npos || source.starts_with("git@");
}

}  // namespace mayfly::rootfs::dockerfile
