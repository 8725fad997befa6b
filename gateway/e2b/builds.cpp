#include "gateway/e2b/builds.h"

#include <poll.h>

#include <thread>

#include "gateway/e2b/control.h"
#include "lib/base/lines.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::size_t max_log_bytes = MiB;
constexpr std::size_t max_line = 4 * KiB;
constexpr std::size_t lines_per_answer = 100;
constexpr int ready_interval_ms = 500;

using Say = std::function<void(std::string_view line)>;

class Job {
 public:
  Job(const BuildOrder& order, const TenantClient& here, const TenantClient& everywhere, Say say)
      : order_(order), recipe_(order.recipe), pool_(here), everywhere_(everywhere), say_(std::move(say)) {}

  Result<> run() {
    Json policy = order_.limits;
    policy["image"] = TRY(build_image());
    policy["labels"] = {{user_label, recipe_.user}, {workdir_label, recipe_.workdir}};
    sandbox_ = TRY(api::read<api::SandboxInfo>(pool_.call(api::create_sandbox(), dump_json(policy)))).id;
    auto saved = make_ready().and_then([this] { return save(); });
    (void)pool_.call(api::destroy_sandbox(sandbox_));
    return saved;
  }

 private:
  Result<std::string> find_base() const {
    const std::string& base = recipe_.base;
    if (!recipe_.base_is_template)
      return base == "e2bdev/base" || base == "e2bdev/base:latest" ? "default" : base;
    const auto checkpoint = TRY(find_template(everywhere_, base));
    return checkpoint ? checkpoint->image : image_of_template(base);
  }

  Result<std::string> build_image() {
    const std::string base = TRY(find_base());
    const api::Build request{.name = order_.name,
                             .dockerfile = recipe_.dockerfile,
                             .images = {{Recipe::base_name, base}},
                             .contexts = recipe_.contexts,
                             .no_cache = recipe_.no_cache};
    api::Request events = TRY(pool_.open(api::build_image(), dump_json(join_fields(order_.limits, request))));
    LineSplitter lines(max_line);
    std::string last;
    for (;;) {
      const Json event = TRY(events.read_line());
      if (event.is_null()) return fail("the build failed: {}", last);
      if (const auto image = TRY(api::read<api::BuiltImage>(event)).image) return *image;
      if (api::kind_of(event) == "exit")
        return fail("{}", TRY(api::read<api::Ending>(event)).error.value_or("the build failed: " + last));
      (void)lines.feed(api::bytes_in(TRY(api::read<api::OutputEvent>(event))),
                       [&](const std::string& line) -> Result<> {
                         say_(line);
                         last = line.starts_with("  ") ? fmt::format("{};{}", last, line.substr(1)) : line;
                         last.resize(std::min(last.size(), max_line));
                         return {};
                       });
    }
  }

  Result<Json> exec(const std::string& script, bool detach) const {
    const api::Command command{.command = in_login_shell(script),
                               .max_buffer = api::Amount{std::to_string(max_line)}};
    return pool_.call(api::exec_command(sandbox_), dump_json(join_fields(command, api::Detach{detach})));
  }

  // The sandbox's own deadline ends the wait.
  Result<> make_ready() {
    std::string started;
    if (!recipe_.start_command.empty()) {
      say_("starting: " + recipe_.start_command);
      started = TRY(api::read<api::CommandInfo>(exec(recipe_.start_command, true))).command_id;
    }
    if (!recipe_.ready_command.empty()) say_("waiting for: " + recipe_.ready_command);
    for (;; ::poll(nullptr, 0, ready_interval_ms)) {
      const auto ready = recipe_.ready_command.empty()
                             ? api::Ending{.exit_code = 0}
                             : api::read<api::Ending>(exec(recipe_.ready_command, false));
      if (!ready) return in_context("the ready command never succeeded", ready.error());
      const auto status =
          started.empty()
              ? std::nullopt
              : TRY(api::read<api::CommandInfo>(pool_.call(api::inspect_command(sandbox_, started))))
                    .exit_code;
      if (status.value_or(0) != 0) return fail("the start command ended with status {}", *status);
      if (ready->exit_code == 0) return {};
    }
  }

  // A name stands for one checkpoint, so the old one goes only now that the new one is ready to be saved.
  Result<> save() const {
    say_("saving the template " + order_.name);
    if (const auto old = TRY(find_template(everywhere_, order_.name)))
      TRY(everywhere_.call(api::remove_checkpoint(old->id)));
    TRY(pool_.call(
        api::create_checkpoint(sandbox_),
        dump_json(join_fields(api::CheckpointName{order_.name}, api::Save{api::Amount{"longest"}}))));
    return {};
  }

  const BuildOrder& order_;
  const Recipe& recipe_;
  const TenantClient& pool_;
  const TenantClient& everywhere_;
  Say say_;
  std::string sandbox_;
};

}  // namespace

void Builds::add_line(Build& build, std::string_view line) {
  const std::lock_guard lock(mutex_);
  if (build.log_bytes > max_log_bytes) return;
  build.log_bytes += line.size() + sizeof(std::string);
  build.lines.emplace_back(unix_time_ms(), build.log_bytes > max_log_bytes
                                               ? "the rest of the log is left out"
                                               : printable(line.substr(0, max_line)));
}

Result<> Builds::start(BuildOrder order, const TenantClient& here, const TenantClient& everywhere) {
  const std::lock_guard lock(mutex_);
  const std::string& tenant = here.tenant();
  const auto is_running = [&](const Build& build) { return build.tenant == tenant && !build.outcome; };
  if (std::ranges::any_of(builds_,
                          [&](const Build& build) { return is_running(build) && build.name == order.name; }))
    return fail(ErrorKind::conflict, "the template {} is being built", order.name);
  if (std::cmp_greater_equal(std::ranges::count_if(builds_, is_running), max_running))
    return fail(ErrorKind::full, "{} has {} builds under way", tenant, max_running);
  std::erase_if(builds_, [&](const Build& build) {
    return build.tenant == tenant && build.id == order.id && build.outcome;
  });
  if (std::cmp_greater_equal(std::ranges::count(builds_, tenant, &Build::tenant), max_remembered))
    builds_.erase(std::ranges::find_if(
        builds_, [&](const Build& build) { return build.tenant == tenant && build.outcome; }));

  // It joins the list only once its thread has started, which may fail.
  std::list<Build> added{{tenant, order.id, order.name}};
  std::thread([this, &build = added.front(), order = std::move(order), here, everywhere] {
    Result<> outcome;
    try {
      outcome = Job(order, here, everywhere, std::bind_front(&Builds::add_line, this, std::ref(build))).run();
    } catch (const std::exception& error) {
      outcome = fail("the build failed: {}", error.what());
    }
    const std::lock_guard ending(mutex_);
    build.outcome = std::move(outcome);
  }).detach();
  builds_.splice(builds_.end(), added);
  return {};
}

Result<Json> Builds::describe(const std::string& tenant, const std::string& id, std::size_t first_line) {
  const std::lock_guard lock(mutex_);
  const auto build =
      std::ranges::find_if(builds_, [&](const Build& one) { return one.tenant == tenant && one.id == id; });
  if (build == builds_.end())
    return fail(ErrorKind::not_found, "there is no build {}; one is forgotten when its gateway restarts", id);
  Json described{{"templateID", build->name},
                 {"buildID", id},
                 {"status", !build->outcome   ? "building"
                            : *build->outcome ? "ready"
                                              : "error"},
                 {"logs", Json::array()},
                 {"logEntries", Json::array()}};
  for (std::size_t at = first_line; at < build->lines.size() && at - first_line < lines_per_answer; ++at) {
    const auto& [time, line] = build->lines[at];
    described["logs"].push_back(line);
    described["logEntries"].push_back(
        {{"timestamp", format_time(time)}, {"level", "info"}, {"message", line}});
  }
  if (build->outcome && !*build->outcome)
    described["reason"] = {{"message", printable(message_of(build->outcome->error()))}};
  return as_result(std::move(described));
}

}  // namespace mayfly::gateway::e2b
