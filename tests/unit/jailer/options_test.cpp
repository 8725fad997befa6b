#include "jailer/options.h"

#include "jailer/privileges.h"
#include "tests/unit/checks.h"

namespace mayfly::jailer {
namespace {

Result<Options> parse(std::vector<std::string> more) {
  more.insert(more.begin(), {"--id", "vm-1", "--exec-file", "/bin/vmm", "--uid", "auto", "--gid=auto"});
  return parse_options(more);
}

TEST_CASE("Firecracker's jailer flags are understood") {
  const Options options = must(parse({"--uid",
                                      "123",
                                      "--gid",
                                      "100",
                                      "--cgroup-version",
                                      "2",
                                      "--cgroup",
                                      "io.max=8:0 rbps=1",
                                      "--parent-cgroup",
                                      "/a//b/",
                                      "--resource-limit",
                                      "no-file=64",
                                      "--new-pid-ns",
                                      "--daemonize",
                                      "--bind",
                                      "/c:d/kernel:/boot/./vmlinux",
                                      "--",
                                      "--id",
                                      "--",
                                      ""}));
  CHECK(options.uid == 123);
  CHECK(options.gid == 100);
  CHECK(options.cgroup_settings.at(0).file == "io.max");
  CHECK(options.cgroup_settings.at(0).value == "8:0 rbps=1");
  CHECK(options.parent_cgroup == "a/b");
  CHECK(options.max_open_files == 64);
  CHECK(options.binds.at(0).host_path == "/c:d/kernel");
  CHECK(options.binds.at(0).jail_path == "boot/vmlinux");
  CHECK(options.program_arguments == std::vector<std::string>{"--id", "--", ""});
}

TEST_CASE("a bad option is refused by name") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"--id", "../x"}, "--id ../x: expected 1 to 64"},
      {{"--id", std::string(65, 'a')}, "expected 1 to 64"},
      {{"--id="}, "expected 1 to 64"},
      {{"--uid", "-1"}, "a number or auto"},
      {{"--gid", "4294967295"}, "a number or auto"},
      {{"--cgroup", "../cgroup.procs=1"}, "a cgroup file"},
      {{"--cgroup", "memory.max="}, "FILE=VALUE"},
      {{"--cgroup-version", "1"}, "only cgroup version 2"},
      {{"--parent-cgroup", "a/../.."}, "must not hold .."},
      {{"--resource-limit", "stack=1"}, "fsize and no-file"},
      {{"--resource-limit", "fsize=1k"}, "NAME=NUMBER"},
      {{"--bind", "/etc"}, "HOST:JAILPATH"},
      {{"--bind", "/etc:/"}, "over the jail's root"},
      {{"--bind", "/etc:/../etc"}, "must not hold .."},
      {{"--keep-fd", "-3"}, "descriptor's number"},
      {{"--netns", ""}, "expected a path"},
      {{"--netns", "--sealed"}, "--netns needs PATH"},
      {{"--sealed=no"}, "takes no value"},
      {{"--seal"}, "the nearest is --sealed"},
      {{"--daemonize", "--lifeline-fd", "3"}, "needs the supervisor"},
  };
  for (const auto& [arguments, words] : cases) CHECK(fails_with(parse(arguments), words));
  CHECK(fails_with(parse_options({}), "--id is required"));
}

TEST_CASE("root's jails get ids of their own, and never root's") {
  const Options automatic = must(parse({}));
  CHECK(must(choose_identity(automatic, 0, 0, 7)).uid == auto_id_base + 7);
  CHECK(must(choose_identity(automatic, 0, 0, 8)).gid == auto_id_base + 8);
  CHECK(must(choose_identity(must(parse({"--uid", "5"})), 0, 0, 8)).uid == 5);
  CHECK(fails_with(choose_identity(must(parse({"--uid", "0"})), 0, 0, 7), "must not be root's"));
  CHECK(fails_with(choose_identity(must(parse({"--gid", "0"})), 0, 0, 7), "must not be root's"));
}

TEST_CASE("an ordinary user's jails keep the user's ids") {
  const Identity identity = must(choose_identity(must(parse({"--uid", "1000"})), 1000, 100, 7));
  CHECK(identity.uid == 1000);
  CHECK(identity.gid == 100);
  CHECK(fails_with(choose_identity(must(parse({"--uid", "5"})), 1000, 100, 7), "only root"));
}

}  // namespace
}  // namespace mayfly::jailer
