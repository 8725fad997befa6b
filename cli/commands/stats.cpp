// `mayfly stats`: figures over many boundary logs.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "cli/commands/commands.h"
#include "cli/log/batch.h"
#include "cli/streams.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t most_lines = 6;  // under one heading
constexpr std::size_t most_runs = 5;   // on one line

using RunNumbers = std::vector<std::uint32_t>;
using RunsByItem = std::unordered_map<std::string, RunNumbers>;

void add_counts(Counts& sum, const Counts& more) {
  for (const auto& [key, count] : more) sum[key] += count;
}

struct Totals {
  void add(const LoggedRun& run) {
    runs += run.has_started ? 1 : 0;
    runs_with_secrets += run.secrets.empty() ? 0 : 1;
    runs_with_internet += run.has_internet ? 1 : 0;
    commands += std::max(run.commands_started, run.commands_ended);
    failed_commands += run.commands_failed;
    if (!run.reason.empty()) {
      lifetimes.push_back(run.lifetime);
      ++reasons[run.reason];
    }
    state_ages.insert(state_ages.end(), run.state_ages.begin(), run.state_ages.end());
    for (const auto& name : run.secrets) ++secrets[name];
    add_counts(limit_hits, run.limit_hits);
    add_counts(denied, run.denials);
    for (const FactText& kind : fact_texts) {
      for (const auto& item : run.facts[kind.fact])
        runs_by[kind.fact][item].push_back(static_cast<std::uint32_t>(ids.size()));
    }
    ids.push_back(run.id);
    names.push_back(run.name);
  }

  std::uint64_t runs = 0, runs_with_secrets = 0, runs_with_internet = 0;
  std::uint64_t commands = 0, failed_commands = 0;
  std::vector<std::uint64_t> lifetimes, state_ages;
  Counts reasons, limit_hits, secrets, denied;
  Words ids, names;  // by a run's number
  ByFact<RunsByItem> runs_by;
};

struct Spread {
  std::uint64_t median, p95, longest;
};

// The 95th percentile is by nearest rank.
std::optional<Spread> summarise(std::vector<std::uint64_t> values) {
  if (values.empty()) return std::nullopt;
  std::sort(values.begin(), values.end());
  const std::size_t count = values.size();
  return Spread{(values[(count - 1) / 2] + values[count / 2]) / 2, values[(count * 95 + 99) / 100 - 1],
                values.back()};
}

Json spread_as_json(const std::vector<std::uint64_t>& values) {
  const auto spread = summarise(values);
  if (!spread) return nullptr;
  return {{"median", spread->median}, {"p95", spread->p95}, {"longest", spread->longest}};
}

std::string spread_as_line(std::string_view heading, const std::vector<std::uint64_t>& values) {
  const auto spread = summarise(values);
  if (!spread) return "";
  return fmt::format("\n{:12}median {}, 95th percentile {}, longest {}", heading,
                     format_duration(Duration(spread->median)), format_duration(Duration(spread->p95)),
                     format_duration(Duration(spread->longest)));
}

double share_of(const Totals& totals, std::uint64_t total) {
  return static_cast<double>(totals.runs) / static_cast<double>(total);
}

// What few runs did is most likely what an auditor is looking for.
std::vector<const RunsByItem::value_type*> rarest_first(const RunsByItem& items) {
  std::vector<const RunsByItem::value_type*> sorted;
  sorted.reserve(items.size());
  for (const auto& item : items) sorted.push_back(&item);
  std::ranges::sort(sorted, {}, [](const auto* item) {
    return std::pair(item->second.size(), std::string_view(item->first));
  });
  return sorted;
}

// The lists of runs may have millions of entries, so they are printed one at a time.
Result<> print_json(const Totals& totals, std::optional<std::uint64_t> total) {
  const Json report{{"runs", totals.runs},
                    {"total", total ? Json(*total) : Json()},
                    {"share", total ? Json(share_of(totals, *total)) : Json()},
                    {"lifetime_ms", spread_as_json(totals.lifetimes)},
                    {"starts_from_checkpoints", totals.state_ages.size()},
                    {"state_age_ms", spread_as_json(totals.state_ages)},
                    {"reasons", totals.reasons},
                    {"limit_hits", totals.limit_hits},
                    {"runs_with_secrets", totals.runs_with_secrets},
                    {"runs_with_internet", totals.runs_with_internet},
                    {"secrets", totals.secrets},
                    {"denied", totals.denied},
                    {"commands", totals.commands},
                    {"failed_commands", totals.failed_commands}};
  const std::string head = dump_json(report, 2);
  TRY(print_text(std::string_view(head).substr(0, head.rfind('\n'))));
  Words quoted(totals.ids.size());
  std::ranges::transform(totals.ids, quoted.begin(), quote_json);
  const char* comma = "";
  for (const FactText& kind : fact_texts) {
    TRY(print_text(fmt::format(",\n  \"{}\": {{", kind.key)));
    comma = "";
    for (const auto* item : rarest_first(totals.runs_by[kind.fact])) {
      std::string line = fmt::format("{}\n    {}: [", std::exchange(comma, ","), quote_json(item->first));
      for (const std::uint32_t number : item->second) line.append(quoted[number]) += ',';
      line.back() = ']';
      TRY(print_text(line));
    }
    TRY(print_text("}"));
  }
  TRY(print_text(",\n  \"names\": {"));
  comma = "";
  for (std::size_t number = 0; number < quoted.size(); ++number) {
    if (!totals.names[number].empty())
      TRY(print_text(fmt::format("{}\n    {}: {}", std::exchange(comma, ","), quoted[number],
                                 quote_json(totals.names[number]))));
  }
  return print_line("}\n}");
}

std::string most_frequent(const Counts& counts) {
  constexpr std::size_t shown = 10;
  std::vector<std::pair<std::string, std::uint64_t>> sorted(counts.begin(), counts.end());
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  Words parts;
  for (std::size_t i = 0; i < std::min(shown, sorted.size()); ++i) {
    parts.push_back(fmt::format("{} ({})", printable(sorted[i].first), sorted[i].second));
  }
  if (sorted.size() > shown) parts.push_back(fmt::format("and {} more", sorted.size() - shown));
  return parts.empty() ? "none" : join(parts, ", ");
}

std::string name_runs(const Totals& totals, const RunNumbers& numbers) {
  if (numbers.size() == totals.ids.size() && numbers.size() > 1)
    return fmt::format("all {} runs", numbers.size());
  Words named;
  for (const std::uint32_t number : std::span(numbers).first(std::min(numbers.size(), most_runs)))
    named.push_back(totals.names[number].empty() ? totals.ids[number] : totals.names[number]);
  return join(named, ", ") +
         (numbers.size() > most_runs ? fmt::format(" and {} more", numbers.size() - most_runs) : "");
}

std::string describe_fact(const Totals& totals, const FactText& kind) {
  const auto items = rarest_first(totals.runs_by[kind.fact]);
  const bool is_always_shown = kind.fact != Fact::maybe_read && kind.fact != Fact::changes;
  if (items.empty()) return is_always_shown ? fmt::format("\n{:12}none", kind.heading) : "";
  std::string text;
  std::string_view heading = kind.heading;
  for (const auto* item : std::span(items).first(std::min(items.size(), most_lines))) {
    const std::string_view rest = item->first.ends_with('/') ? "…" : "";
    text += "\n" + printable(fmt::format("{:12}{:.200}{}: {}", std::exchange(heading, ""), item->first, rest,
                                         name_runs(totals, item->second)));
  }
  if (items.size() > most_lines) text += fmt::format("\n{:12}and {} more", "", items.size() - most_lines);
  return text;
}

Result<> print_page(const Totals& totals, std::optional<std::uint64_t> total) {
  std::string text = fmt::format("Runs        {}", totals.runs);
  if (total) text += fmt::format(" of {} executions ({:.1f}%)", *total, 100 * share_of(totals, *total));
  text += spread_as_line("Lifetime", totals.lifetimes) + spread_as_line("State age", totals.state_ages);
  text += fmt::format(
      "\nEnded by    {}\nSecrets     in {} runs: {}\n@internet   in {} runs\nCommands    {}, of which {} "
      "failed\n",
      most_frequent(totals.reasons), totals.runs_with_secrets, most_frequent(totals.secrets),
      totals.runs_with_internet, totals.commands, totals.failed_commands);
  for (const FactText& kind : fact_texts) text += describe_fact(totals, kind);
  return print_line(text);
}

}  // namespace

Result<int> stats_command(const Words& words) {
  Arguments arguments("mayfly stats [OPTIONS] [FILE...]",
                      "Sum up what runs did, with the runs that did each thing. What few did comes first.",
                      "  mayfly stats --label batch=7\n"
                      "  mayfly stats --since 1h --json | jq .hosts_denied\n");
  Batch batch;
  batch.declare(arguments);
  bool json = false;
  std::string total_text;
  arguments.flag("--json", json, "Report as JSON, which leaves nothing out");
  arguments.option("--total", "N", total_text, "All the executions there were, to show the sandboxed share");
  const Words paths = TRY(arguments.parse(words, SIZE_MAX));
  const auto total = parse_number<std::uint64_t>(total_text);
  if (!total_text.empty() && total.value_or(0) == 0)
    return fail("--total: '{}' is not a whole number above 0", total_text);

  Totals totals;
  TRY(batch.read(paths, true, [&](const LoggedRun& run) {
    totals.add(run);
    return Result<>();
  }));
  if (total && *total < totals.runs)
    return fail("--total {} is less than the {} runs in the logs", *total, totals.runs);
  TRY((json ? print_json : print_page)(totals, total).and_then(flush_lines));
  return 0;
}

}  // namespace mayfly::cli
