#include "pool/metrics.h"

#include <fmt/core.h>

namespace mayfly::pool {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP mayfly_{0} {2}\n# TYPE mayfly_{0} {1}\n", name, type, help);
}

std::string single(std::string_view name, std::string_view type, std::string_view help, std::uint64_t value) {
  return heading(name, type, help) + fmt::format("mayfly_{} {}\n", name, value);
}

std::string family(std::string_view name, std::string_view type, std::string_view help,
                   std::string_view label, const Counts& counts) {
  std::string text = heading(name, type, help);
  for (const auto& [value, count] : counts)
    text += fmt::format("mayfly_{}{{{}=\"{}\"}} {}\n", name, label, value, count);
  return text;
}

}  // namespace

void Metrics::Histogram::add(Clock::duration value) {
  const double seconds = std::chrono::duration<double>(value).count();
  for (std::size_t at = 0; at < bounds.size(); ++at) buckets[at] += seconds <= bounds[at] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::lines(const std::string& name, const std::string& label) const {
  const std::string bucket = fmt::format("mayfly_{}_bucket{{{}{}le=", name, label, label.empty() ? "" : ",");
  std::string text;
  for (std::size_t at = 0; at < bounds.size(); ++at)
    text += fmt::format("{}\"{}\"}} {}\n", bucket, bounds[at], buckets[at]);
  return text + fmt::format("{0}\"+Inf\"}} {3}\nmayfly_{1}_sum{2} {4}\nmayfly_{1}_count{2} {3}\n", bucket,
                            name, label.empty() ? "" : "{" + label + "}", count, sum);
}

void Metrics::count_start(const std::string& started_from, Clock::duration took) {
  const std::lock_guard lock(mutex_);
  starts_[started_from].add(took);
}

void Metrics::count_end(const std::string& reason, const std::string& writeback, Clock::duration lifetime) {
  const std::lock_guard lock(mutex_);
  ++ends_[reason];
  ++writebacks_[writeback];
  lifetimes_.add(lifetime);
}

void Metrics::count_limit(const std::string& limit) {
  const std::lock_guard lock(mutex_);
  ++limits_[limit];
}

void Metrics::count_denial(const std::string& kind, std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  denials_[kind] += count;
}

void Metrics::count_refusal(int status) {
  const std::lock_guard lock(mutex_);
  ++refusals_[std::to_string(status)];
}

std::string Metrics::text(const Gauges& now) const {
  const std::lock_guard lock(mutex_);
  std::string text = family("sandboxes", "gauge", "Sandboxes by state.", "state", now.sandboxes);
  text += single("secrets_present", "gauge", "Secrets held for live sandboxes.", now.secrets);
  text +=
      single("memory_admitted_bytes", "gauge", "The memory sizes of admitted sandboxes, summed.", now.memory);
  text += single("capacity_used_percent", "gauge", "Of max_sandboxes or of max_memory, whichever is fuller.",
                 now.percent_used);
  text += single("checkpoints", "gauge", "Checkpoints in the store.", now.checkpoints);
  text +=
      single("checkpoint_bytes", "gauge", "What the store holds against its quota.", now.checkpoint_bytes);
  text += single("oldest_state_age_seconds", "gauge",
                 "How long ago the oldest state behind a live sandbox began.", now.oldest_state_seconds);
  text += single("pool_hits_total", "counter", "Starts that took a warm VM.", starts_.at("pool").count);
  text +=
      single("pool_misses_total", "counter", "Starts that found no warm VM.", starts_.at("template").count);
  text += heading("start_seconds", "histogram", "From a request to a sandbox that can run a command.");
  for (const auto& [from, starts] : starts_)
    text += starts.lines("start_seconds", fmt::format("from=\"{}\"", from));
  text += heading("lifetime_seconds", "histogram", "How long sandboxes lived.");
  text += lifetimes_.lines("lifetime_seconds", "");
  text += family("sandboxes_ended_total", "counter", "Sandboxes that ended.", "reason", ends_);
  text +=
      family("writebacks_total", "counter", "How ended sandboxes' write-back went.", "outcome", writebacks_);
  text += family("limit_hits_total", "counter", "The logs' limit records.", "limit", limits_);
  text += family("denials_total", "counter", "The logs' records of denied egress.", "event", denials_);
  return text + family("refusals_total", "counter", "Requests answered with an error.", "status", refusals_);
}

}  // namespace mayfly::pool
