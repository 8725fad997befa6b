#include "workspace/intent_record.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/store/formats.h"
#include "lib/store/lease.h"
#include "lib/store/store.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

using namespace std::chrono_literals;
using Stage = IntentRecord::Stage;

constexpr auto turn_timeout = 10min;
constexpr auto packing_timeout = 1min;

// Another machine that shares the state folder may hold locks that we cannot see. Its intent record counts as
// abandoned once it has not changed for this long.
constexpr time_t surely_dead_seconds = 3600;

// They lie beside the leases, so the sweep of abandoned ones also removes the leases that have ended.
std::string intents_folder(const Home& home) { return leases_folder(home); }

std::string stage_file(const std::string& intent, Stage stage) {
  static constexpr std::array names{"receiving", "applying", "logged", "ended"};
  return fmt::format("{}/{}", intent, names.at(static_cast<std::size_t>(stage)));
}

bool may_be_alive(const std::string& path) {
  if (is_locked(path)) return true;
  const std::string name = file_name(path);
  const std::string host = name.substr(std::min(name.rfind('@'), name.size() - 1) + 1);
  if (host == this_host()) return false;
  if (environment_variable(lease_variable)) return true;
  if (is_lease_name(host)) return is_locked(parent_path(path) + "/" + host);
  const auto folder = open_file(path, O_RDONLY | O_DIRECTORY);
  const auto status = folder.and_then([](const Fd& opened) { return status_beneath(opened.get(), ""); });
  return status && is_on_network_filesystem(folder->get()) &&
         std::time(nullptr) - status->st_mtime < surely_dead_seconds;
}

// Fails with ENOENT if the intent record is at another stage, and with EPROTO if it is a later release's.
Result<IntentFacts> read_facts(const std::string& intent, Stage stage) {
  return stored::read<IntentFacts>(stored::intent_record, stage_file(intent, stage));
}

std::vector<std::string> list_intents(const std::string& folder) {
  auto paths = names_in(folder);
  for (auto& path : paths) path = join_path(folder, path);
  return paths;
}

bool is_changing(const std::string& intent, const std::string& path) {
  // The stages are read in the order in which they come, so an intent record that advances meanwhile is not
  // missed.
  auto facts = read_facts(intent, Stage::applying);
  if (!facts) facts = read_facts(intent, Stage::logged);
  return facts && facts->review.empty() && (is_within(path, facts->host) || is_within(facts->host, path)) &&
         may_be_alive(intent);
}

// Sleeps for a random time, so that two write-backs that wait for each other fall out of step.
void pause_briefly() {
  std::this_thread::sleep_for(5ms + 100us * static_cast<unsigned char>(random_bytes(1)[0]));
}

}  // namespace

std::string this_host() {
  if (const auto lease = environment_variable(lease_variable)) return *lease;
  return read_file("/proc/sys/kernel/random/boot_id").value_or("").substr(0, 8);
}

Result<std::unique_ptr<IntentRecord>> IntentRecord::create(const Home& home, IntentFacts facts) {
  TRY(failpoint(owner_step));
  auto intent = std::make_unique<IntentRecord>();
  intent->path_ = fmt::format("{}/{}-{}@{}", intents_folder(home), facts.sandbox, random_hex(4), this_host());
  intent->facts_ = std::move(facts);
  intent->lock_ = TRY(make_locked_directory(intent->path_));
  TRY(make_directories(intent->staging_path()));
  TRY(write_file(stage_file(intent->path_, Stage::receiving),
                 stored::encode(stored::intent_record, intent->facts_)));
  return intent;
}

std::uint64_t IntentRecord::adopt_abandoned(const Home& home,
                                            const std::function<void(std::unique_ptr<IntentRecord>)>& take) {
  std::uint64_t freed = 0;
  for (const auto& path : list_intents(intents_folder(home))) {
    if (may_be_alive(path)) continue;
    auto lock = open_file(path, O_RDONLY | O_DIRECTORY);
    if (!lock || ::flock(lock->get(), LOCK_EX | LOCK_NB) != 0) continue;
    auto intent = std::make_unique<IntentRecord>();
    intent->path_ = path;
    intent->lock_ = *std::move(lock);
    for (const Stage stage : {Stage::receiving, Stage::applying, Stage::logged, Stage::ended}) {
      const auto facts = read_facts(path, stage);
      if (facts) std::tie(intent->facts_, intent->stage_) = std::pair(*facts, stage);
      if (!facts && facts.error().errnum != 0 && facts.error().errnum != ENOENT) intent->leave_for_later();
    }
    if (intent->stays_) continue;
    freed += space_used(path);
    if (!intent->facts_.journal.empty()) take(std::move(intent));
  }
  return freed;
}

IntentRecord::~IntentRecord() {
  if (lock_ && !stays_) (void)remove_tree(path_);
}

// The stage is the file's name, since a rename works even on a full disk.
Result<> IntentRecord::set_stage(Stage stage) {
  TRY(check(::rename(stage_file(path_, stage_).c_str(), stage_file(path_, stage).c_str()), "cannot update {}",
            path_));
  stage_ = stage;
  return {};
}

// Each announces itself first and looks for others second, so at least one of two sees the other. This needs
// no lock, and so it also holds between emulated hosts.
Result<> IntentRecord::take_turn() {
  const Deadline deadline = after(turn_timeout);
  const Stage wanted = std::max(stage_, Stage::applying);
  const auto is_in_the_way = [&](const std::string& other) {
    return other != path_ && facts_.review.empty() && is_changing(other, facts_.host);
  };
  for (;; pause_briefly()) {
    TRY(set_stage(wanted));
    const auto others = list_intents(parent_path(path_));
    if (std::none_of(others.begin(), others.end(), is_in_the_way)) return {};
    TRY(set_stage(Stage::receiving));
    if (Clock::now() >= deadline)
      return fail("another write-back has been changing it for {}", format_duration(turn_timeout));
  }
}

void wait_for_write_backs(const Home& home, const std::vector<std::string>& paths) {
  const Deadline deadline = after(packing_timeout);
  for (const auto& intent : list_intents(intents_folder(home))) {
    for (const auto& path : paths) {
      while (is_changing(intent, path) && Clock::now() < deadline) pause_briefly();
    }
  }
}

Unfinished find_unfinished(const Home& home, const std::string& sandbox) {
  Unfinished found = Unfinished::none;
  for (const auto& intent : list_intents(intents_folder(home))) {
    if (!file_name(intent).starts_with(sandbox + "-")) continue;
    // An intent record may move on or back a stage meanwhile, so the stages are read in both directions.
    const bool is_alive = may_be_alive(intent);
    for (const Stage stage :
         {Stage::receiving, Stage::applying, Stage::logged, Stage::applying, Stage::receiving}) {
      if (!read_facts(intent, stage).value_or(IntentFacts()).record.empty())
        found = std::max(found, is_alive ? Unfinished::under_way : Unfinished::abandoned);
    }
  }
  return found;
}

}  // namespace mayfly::workspace
