#include "lib/policy/spec.h"

#include "lib/base/users.h"
#include "lib/policy/files.h"
#include "lib/policy/settings.h"
#include "sandbox/task_request.h"
#include "tests/unit/checks.h"

using namespace mayfly;
using namespace std::literals;
using Strings = std::vector<std::string>;

namespace {

Spec spec_from(Result<std::vector<Assignment>> (*read)(const std::string&), std::string_view content) {
  const TempFolder temp;
  must(write_file(temp / "file", content));
  return must(make_spec(must(read(temp / "file"))));
}

}  // namespace

TEST_CASE("a policy reads the same with a byte order mark, CRLF and blank lines") {
  const Spec spec =
      spec_from(read_policy_file,
                "\xef\xbb\xbf{\r\n\r\n\"memory\": \"0.5GiB\", \"cpus\": 0.5, \"timeout\": 90,\r\n"
                "\"env\": {\"A\": \"1\", \"N\": 2, \"MINE\": null}, \"mounts\": [\"d:/d:rw\"]}\r\n\r\n");
  CHECK(spec.limits.memory == 512 * MiB);
  CHECK(spec.limits.cpus == 0.5);
  CHECK(spec.limits.timeout == 90s);
  CHECK(spec.env == Strings{"A=1", "MINE", "N=2"});
  CHECK(spec.workspace.mounts.at(0).writable);
}

TEST_CASE("an env file keeps values as they are written") {
  const Spec spec =
      spec_from(read_env_file, "\xef\xbb\xbf# c\r\n\r\n  A=x = 'y' #z\r\nexport B=\r\nC \r\nA2=1\r\nA2=2");
  CHECK(spec.env == Strings{"A=x = 'y' #z", "B=", "C", "A2=2"});
  CHECK(spec_from(read_env_file, "# c\rA=1\rB=2\r").env == Strings{"A=1", "B=2"});
}

TEST_CASE("the entrypoint and command combine as in Docker") {
  const rootfs::ImageConfig image{.entrypoint = {"entry", "-x"}, .cmd = {"default"}};
  CHECK(must(full_command({}, image, {})) == Strings{"entry", "-x", "default"});
  CHECK(must(full_command({}, image, {"mine"})) == Strings{"entry", "-x", "mine"});
  CHECK(must(full_command({.entrypoint = "other"}, image, {})) == Strings{"other"});
  CHECK(must(full_command({.entrypoint = ""}, image, {"mine"})) == Strings{"mine"});
  CHECK(fails_with(full_command({.entrypoint = ""}, image, {}), "no command"));
}

TEST_CASE(
    "a command's variables win over the sandbox's, those over the network's, and those over the image's") {
  const auto defaults =
      TaskDefaults::make({.env = {"C=sandbox", "D=sandbox"}},
                         {.env = {"PATH=/bin", "A=image", "B=image"}, .working_dir = "/app"}, "name", {});
  const agent::Exec exec = defaults.exec_for({.env = {"D=command"}}, {"B=network", "C=network"}, false);
  CHECK(exec.env == Strings{"PATH=/bin", "A=image", "B=network", "HOSTNAME=name", "C=sandbox", "D=command"});
  CHECK(exec.directory == "/app");
  CHECK(std::ranges::count(defaults.exec_for({}, {}, true).env, "PIP_CERT=/etc/mayfly/ca-bundle.pem") == 1);
}

TEST_CASE("users resolve as in Docker") {
  const auto resolve = [](std::string_view wanted) {
    return resolve_user(wanted, "broken\napp:x:1000:1001::/home/app:/bin/sh\n", "staff:x:50:other,app\n");
  };
  for (const char* wanted : {"app", "1000"}) {
    const User user = must(resolve(wanted));
    CHECK(user.gid == 1001);
    CHECK(user.groups == std::vector<gid_t>{50, 1001});
    CHECK(user.home == "/home/app");
  }
  CHECK(must(resolve("app:staff")).groups == std::vector<gid_t>{50});
  CHECK(must(resolve("77")).gid == 0);
  CHECK(must(resolve("")).uid == 0);
  CHECK(fails_with(resolve("-1"), "no user"));
  CHECK(fails_with(resolve("app:wheel"), "no group 'wheel'"));
}
