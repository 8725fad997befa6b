#include "lib/program/arguments.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace mayfly {

struct Arguments::Parser {
  CLI::App app;
  std::string introduction;
  std::string examples;
  std::vector<std::pair<std::string, std::string>> listing;  // an option's long name, and its line
  Words long_names{"--help"};

  void describe(const std::string& names, const std::string& value_name, const std::string& help) {
    const bool has_letter = names[1] != '-';
    long_names.push_back(has_letter ? names.substr(3) : names);
    const std::string left = fmt::format("  {}{} {}", has_letter ? names.substr(0, 3) + " " : "    ",
                                         long_names.back(), value_name);
    listing.emplace_back(long_names.back(), fmt::format("{:33} {}\n", left, help));
  }

  std::string help() const {
    std::string text = introduction;
    for (const auto& [name, line] : listing) text += line;
    return text + examples;
  }
};

namespace {

// CLI11 would take the word after `--name=` as its value, and so could swallow a flag such as --discard. Such
// a word gets a NUL, which no argument can hold, until it has been parsed.
std::string marked(std::string word) {
  if (word.starts_with("--") && word.find('=') == word.size() - 1) word += '\0';
  return word;
}

std::string unmarked(std::string word) {
  if (word.ends_with('\0')) word.pop_back();
  return word;
}

}  // namespace

Arguments::Arguments(const std::string& usage, const std::string& description, const std::string& examples)
    : parser_(std::make_unique<Parser>()) {
  parser_->introduction = fmt::format("Usage: {}\n\n{}\n\nOptions:\n", usage, description);
  if (!examples.empty()) parser_->examples = "\nExamples:\n" + examples;
  parser_->app.allow_extras();
}

Arguments::~Arguments() = default;

void Arguments::flag(const std::string& names, bool& target, const std::string& help) {
  parser_->app.add_flag(names, target);
  parser_->describe(names, "", help);
}

void Arguments::option(const std::string& names, const std::string& value_name, std::string& target,
                       const std::string& help) {
  parser_->app.add_option(names, target)->take_last()->transform(unmarked);
  parser_->describe(names, value_name, help);
}

void Arguments::options(const std::string& names, const std::string& value_name, Words& target,
                        const std::string& help) {
  const auto take_all = [&target](const CLI::results_t& values) {
    target = values;
    return true;
  };
  parser_->app.add_option(names, take_all)->take_all()->transform(unmarked);
  parser_->describe(names, value_name, help);
}

void Arguments::leave_out_of_help(const std::string& long_name) {
  std::erase_if(parser_->listing, [&](const auto& entry) { return entry.first == long_name; });
}

Result<Words> Arguments::parse_options(const Words& words) {
  Words reversed(words.size());
  std::ranges::transform(words, reversed.rbegin(), marked);
  try {
    parser_->app.parse(std::move(reversed));
  } catch (const CLI::CallForHelp&) {
    (void)write_all(STDOUT_FILENO, parser_->help());
    std::exit(0);
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string_view what = error.what();
    return fail("{} needs a value", what.substr(0, what.find(':')));
  } catch (const CLI::ParseError& error) {
    return fail("{}", error.what());
  }
  Words rest = parser_->app.remaining();
  std::ranges::transform(rest, rest.begin(), unmarked);
  return rest;
}

namespace {

Result<> refuse_option(const std::string& word, const Words& known) {
  if (word.size() < 2 || word[0] != '-') return {};
  const std::string name = word.substr(0, word.find('='));
  return fail("unknown option {}; the nearest known one is {}", name, nearest(name, known));
}

}  // namespace

Result<Words> Arguments::parse(const Words& words, std::size_t max_operands) {
  const auto separator = std::find(words.begin(), words.end(), "--");
  Words operands = TRY(parse_options({words.begin(), separator}));
  for (const auto& word : operands) TRY(refuse_option(word, parser_->long_names));
  if (separator != words.end()) operands.insert(operands.end(), separator + 1, words.end());
  if (operands.size() > max_operands) return fail("unexpected argument '{}'", operands[max_operands]);
  return operands;
}

Result<Words> Arguments::parse_command(const Words& words) {
  parser_->app.prefix_command();
  auto separator = std::find(words.begin(), words.end(), "--");
  Words command = TRY(parse_options({words.begin(), separator}));
  if (!command.empty()) TRY(refuse_option(command[0], parser_->long_names));
  if (command.empty() && separator != words.end()) ++separator;
  command.insert(command.end(), separator, words.end());
  return command;
}

}  // namespace mayfly
