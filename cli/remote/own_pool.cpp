#include "cli/remote/own_pool.h"

#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/remote/client.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/program/program.h"
#include "lib/store/lease.h"
#include "lib/store/store.h"
#include "sandbox/checkpoint/store.h"
#include "sandbox/mounts/blob_store.h"

namespace mayfly::cli {
namespace {

constexpr int address_format_version = 1;
constexpr std::uint64_t max_log_size = MiB;

std::string all_folders(const Home& home) { return home.run + "/pools"; }

void add_variables(Words& env, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto value = environment_variable(name)) env.push_back(fmt::format("{}={}", name, *value));
  }
}

// The variables that change what a pool does with a request. Callers that differ in them get different pools.
Result<Words> deciding_variables(const Home& home) {
  Words env{"MAYFLY_HOME=" + home.data, "MAYFLY_CACHE_DIR=" + home.cache, "MAYFLY_RUN_DIR=" + home.run};
  add_variables(env, {"HOME", "EMAIL", "XDG_CONFIG_HOME", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM",
                      "SSL_CERT_DIR", "RES_OPTIONS", "LOCALDOMAIN", "MAYFLY_EMULATED", lease_variable});
  for (const char* name : {"SSL_CERT_FILE", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"}) {
    if (const auto path = environment_variable(name))
      env.push_back(fmt::format("{}={}", name, TRY(absolute_path(*path))));
  }
  return env;
}

// An upgrade changes the name, and so does another umask, or another view of the files or of the network.
std::string folder_name(const Install& install, Words facts, bool emulate) {
  for (const std::string& path : Words{install.program("mayfly"), install.program("mayfly-pool")}) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    facts.push_back(fmt::format("{} {} {}", path, status.st_ino, unix_ns_of(status.st_mtim)));
  }
  for (const char* path : {"/proc/self/ns/mnt", "/proc/self/ns/net"}) {
    struct stat status {};
    ::stat(path, &status);
    facts.push_back(std::to_string(status.st_ino));
  }
  const mode_t mask = ::umask(077);
  ::umask(mask);
  facts.push_back(std::to_string(mask));
  return sha256(join(facts, "\n")).substr(0, 12) + (emulate ? "-emulated" : "");
}

// Waits for a pool that is ending. Null if its keeper has removed the folder.
Result<std::shared_ptr<Fd>> hold_folder(const std::string& folder) {
  auto held = hold_directory(folder);
  if (!held && held.error().errnum != ENOENT) return Failure(held.error());
  if (!held || TRY(status_of(held->get())).st_nlink == 0) return nullptr;
  return std::make_shared<Fd>(std::move(*held));
}

// An address that is not locked is a dead pool's, and another user may have taken its port.
std::optional<OwnPool> read_address(const std::string& folder, std::shared_ptr<Fd> hold) {
  const auto file = open_file(folder + "/address", O_RDONLY);
  if (!file || ::flock(file->get(), LOCK_SH | LOCK_NB) == 0) return std::nullopt;
  const Json content = parse_json(read_to_end(file->get(), 64 * KiB).value_or("")).value_or(Json());
  JsonObject fields(content);
  if (fields.integer("version") != address_format_version) return std::nullopt;
  const std::string address = fields.text("url").value_or(folder + "/socket");
  return OwnPool{address, fields.text("key").value_or(""), std::move(hold)};
}

// Returns what the pool said until it was ready, or had failed.
Result<std::string> run_keeper(const Home& home, const Words& argv, Words env, int hold, int turn) {
  // These only help it to find programs and systemd. The caller's other variables may be secrets.
  add_variables(env, {"PATH", "USER", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", linger_variable});
  const std::string log_path = home.data + "/pool.log";
  const Fd log = TRY(
      open_file(log_path, O_RDWR | O_APPEND | O_CREAT | (space_used(log_path) > max_log_size ? O_TRUNC : 0)));
  const off_t start = TRY(status_of(log.get())).st_size;
  Pipe ready = TRY(make_pipe());
  Process launcher = TRY(Process::spawn({.argv = argv,
                                         .fds = {-1, ready.write_end.get(), log.get(), hold, turn},
                                         .env = std::move(env),
                                         .new_session = true}));
  ready.write_end.reset();
  TRY(read_to_end(ready.read_end.get(), KiB));
  TRY(launcher.wait());
  std::string said(16 * KiB, '\0');
  said.resize(std::max<ssize_t>(::pread(log.get(), said.data(), said.size(), start), 0));
  return said;
}

}  // namespace

Result<OwnPool> OwnPool::start(bool emulate) {
  const Home home = TRY(Home::open());
  const Install install = TRY(Install::find());
  const Words env = TRY(deciding_variables(home));
  const std::string folder = all_folders(home) + "/" + folder_name(install, env, emulate);
  std::shared_ptr<Fd> hold;
  while (!hold) {
    TRY(make_directories(folder));
    hold = TRY(hold_folder(folder));
  }
  const Fd turn = TRY(make_locked_directory(folder + "/turn"));
  if (auto pool = read_address(folder, hold)) return *pool;

  Words argv{install.program("mayfly"), std::string(keeper_command_name), folder};
  if (emulate) argv.emplace_back("--emulate");
  const std::string said = TRY(run_keeper(home, argv, env, hold->get(), turn.get()));
  if (auto pool = read_address(folder, hold)) {
    // This tells of the sandboxes that died with an earlier pool. A gateway says only where it listens.
    if (!emulate) (void)write_all(STDERR_FILENO, said);
    return *pool;
  }
  if (::flock(hold->get(), LOCK_EX | LOCK_NB) == 0) (void)remove_tree(folder);
  return with_hint(fail("cannot start your pool"), said);
}

Result<std::vector<OwnPool>> OwnPool::running() {
  const std::string folders = all_folders(TRY(Home::open()));
  std::vector<OwnPool> pools;
  for (const auto& name : names_in(folders)) {
    const std::string folder = fmt::format("{}/{}", folders, name);
    const auto hold = TRY(hold_folder(folder));
    if (auto pool = hold ? read_address(folder, hold) : std::nullopt) pools.push_back(std::move(*pool));
  }
  return pools;
}

Result<OwnPool> OwnPool::find(const std::string& sandbox) {
  const Home home = TRY(Home::open());
  const checkpoint::Store store(home);
  // Every pool sees a paused sandbox, but to resume it is new work.
  if (store.seen_by(own_tenant).find(checkpoint::Kind::paused, sandbox)) return start(true);
  if (store.find(checkpoint::Kind::paused, sandbox)) return start(false);

  const bool has_changes = BlobStore(home, own_tenant).changes().find(sandbox).has_value();
  const auto pools = TRY(running());
  if (pools.size() == 1 && !has_changes) return pools.front();
  for (const OwnPool& pool : pools) {
    // Only a pool that denies it is passed over: another would take a live sandbox for a dead one.
    const auto known = PoolClient(pool).call(api::inspect_sandbox(sandbox));
    if (known || known.error().kind != ErrorKind::not_found) return pool;
  }
  if (has_changes) return start(true);
  if (!pools.empty()) return pools.front();
  return with_hint(fail(ErrorKind::not_found, "there is no sandbox '{}'", sandbox),
                   "`mayfly ls` lists yours. For one of another pool, pass --pool or set MAYFLY_POOL");
}

Result<Fd> OwnPool::publish(const std::string& folder) const {
  Json content{{"version", address_format_version}};
  if (!key.empty()) content.update({{"url", address}, {"key", key}});
  TRY(replace_file(folder + "/address", dump_json(content) + "\n"));
  Fd file = TRY(open_file(folder + "/address", O_RDWR));
  TRY(check(::flock(file.get(), LOCK_EX), "cannot lock {}/address", folder));
  return file;
}

}  // namespace mayfly::cli
