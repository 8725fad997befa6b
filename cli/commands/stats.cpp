// `mayfly stats`: figures over many boundary logs.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/commands/commands.h"
#include "cli/log/reader.h"
#include "cli/log/source.h"
#include "cli/streams.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/presets.h"

namespace mayfly::cli {
namespace {

using Counts = std::map<std::string, std::uint64_t>;

struct Totals {
  void add(const Json& record) {
    const std::string event = field_text(record, "event");
    if (event == "start") {
      // A sandbox that is resumed is no new run, but its state has an age like a copy's.
      if (record.contains("state_age_ms"))
        state_ages.push_back(std::min<std::uint64_t>(field_count(record, "state_age_ms"), INT64_MAX / 2));
      if (paused.erase(field_text(record, "sandbox")) > 0) return;
      ++runs;
      const Json names = record.value("secrets", Json::array());
      if (!names.empty()) ++runs_with_secrets;
      for (const Json& name : names) ++secrets[name.is_string() ? name.get<std::string>() : dump_json(name)];
      const Json hosts = record.value("allow_hosts", Json::array());
      const auto is_internet = [](const Json& host) {
        return host.is_string() && rules::is_internet(host.get<std::string>());
      };
      if (std::any_of(hosts.begin(), hosts.end(), is_internet)) ++runs_with_internet;
    } else if (event == "end") {
      if (field_text(record, "reason") == "paused") paused.insert(field_text(record, "sandbox"));
      lifetimes.push_back(std::min<std::uint64_t>(field_count(record, "lifetime_ms"), INT64_MAX / 2));
      ++reasons[field_text(record, "reason")];
    } else if (event == "limit") {
      ++limit_hits[field_text(record, "limit")];
    } else if (is_traffic(event) && event != "secret_use" && field_text(record, "decision") == "deny") {
      ++denied[destination_of(record)];
    }
  }

  std::uint64_t runs = 0;
  std::uint64_t runs_with_secrets = 0;
  std::uint64_t runs_with_internet = 0;
  std::vector<std::uint64_t> lifetimes;
  std::vector<std::uint64_t> state_ages;
  std::set<std::string> paused;
  Counts reasons, limit_hits, secrets, denied;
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

std::string as_json(const Totals& totals, std::optional<std::uint64_t> total) {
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
                    {"denied", totals.denied}};
  return dump_json(report, 2);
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

std::string as_text(const Totals& totals, std::optional<std::uint64_t> total) {
  std::string text = fmt::format("Runs        {}", totals.runs);
  if (total) text += fmt::format(" of {} executions ({:.1f}%)", *total, 100 * share_of(totals, *total));
  text += spread_as_line("Lifetime", totals.lifetimes) + spread_as_line("State age", totals.state_ages);
  return text + fmt::format(
                    "\nEnded by    {}\nLimit hits  {}\nSecrets     in {} runs: {}\n"
                    "@internet   in {} runs\nDenied      {}",
                    most_frequent(totals.reasons), most_frequent(totals.limit_hits), totals.runs_with_secrets,
                    most_frequent(totals.secrets), totals.runs_with_internet, most_frequent(totals.denied));
}

}  // namespace

Result<int> stats_command(const Words& words) {
  Arguments arguments("mayfly stats [OPTIONS] [FILE...]",
                      "Sum up boundary logs; by default all in the state folder.",
                      "  mayfly stats --json logs/*.jsonl\n");
  bool json = false;
  std::string total_text;
  arguments.flag("--json", json, "Report as JSON");
  arguments.option("--total", "N", total_text, "All the executions there were, to show the sandboxed share");
  Words paths = TRY(arguments.parse(words, SIZE_MAX));
  const auto total = parse_number<std::uint64_t>(total_text);
  if (!total_text.empty() && total.value_or(0) == 0)
    return fail("--total: '{}' is not a whole number above 0", total_text);
  if (paths.empty()) {
    for (const LogSource& log : LogSource::all_here(TRY(Home::open()))) paths.push_back(log.path);
  }

  Totals totals;
  const auto count = [&](const Json& record) {
    totals.add(record);
    return Result<>();
  };
  for (const auto& path : paths) TRY(read_log(path, true, count));
  if (total && *total < totals.runs)
    return fail("--total {} is less than the {} runs in the logs", *total, totals.runs);
  TRY(print_line((json ? as_json : as_text)(totals, total)).and_then(flush_lines));
  return 0;
}

}  // namespace mayfly::cli
