#include <unistd.h>

#include "lib/api/refusal.h"
#include "pool/config.h"
#include "pool/server/requests.h"
#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

// In its JSON, a single quote stands for a double one and a tilde for the test's folder.
class Rules {
 public:
  explicit Rules(std::string_view ceilings) {
    for (const char* name : {"read", "write", "write-not", "state"}) must(make_directories(folder_ / name));
    REQUIRE(::symlink("../write-not", (folder_ / "write/out").c_str()) == 0);
    REQUIRE(::symlink("../absent", (folder_ / "write/dangling").c_str()) == 0);
    ceilings_ = must(Config::parse(spell(fmt::format("{{'ceilings': {{{}}}}}", ceilings)), 0)).ceilings;
    ceilings_.own_file = folder_ / "write/config/pool.json";
  }

  Result<Spec> admit(std::string_view fields) const {
    const std::string state = folder_ / "state";
    const Home home{state, state, state};
    Spec spec = TRY(parse_sandbox_request(spell(fmt::format("{{{}}}", fields)),
                                          {ceilings_.lowered_defaults(), checkpoint::Store(home)}));
    TRY(ceilings_.enforce(spec, home));
    return spec;
  }

  int status(std::string_view fields) const {
    const auto spec = admit(fields);
    return spec ? 200 : api::error_response(spec.error()).status;
  }

  const TempFolder& folder() const { return folder_; }

 private:
  std::string spell(std::string_view text) const {
    std::string json;
    for (const char c : text) json += c == '~' ? folder_.path() : std::string(1, c == '\'' ? '"' : c);
    return json;
  }

  TempFolder folder_;
  Ceilings ceilings_;
};

TEST_CASE("URL rules pass a ceiling only if it allows all their requests") {
  const Rules rules("'allow_urls': ['GET https://a.test/x/*']");
  CHECK(rules.status("'allow_urls': ['GET https://a.test/x/y']") == 200);
  CHECK(rules.status("'allow_urls': ['https://a.test/x/y']") == 403);
  CHECK(rules.status("'allow_hosts': ['a.test']") == 403);
  CHECK(Rules("'allow_hosts': []").status("'allow_urls': ['GET https://a.test/']") == 403);
}

TEST_CASE("a default above its ceiling is lowered, and a request above it refused") {
  const Rules rules(
      "'cpus': 0.5, 'memory': '128M', 'disk': '1G', 'pids': 9, 'timeout': '1m', 'max_output': '1K'");
  const Limits limits = must(rules.admit("")).limits;
  CHECK(limits.cpus == 0.5);
  CHECK(limits.memory == 128 * MiB);
  CHECK(limits.disk == GiB);
  CHECK(limits.pids == 9);
  CHECK(limits.timeout == std::chrono::minutes(1));
  CHECK(limits.output == KiB);
  for (const char* fields : {"'cpus': 0.51", "'memory': 134217729", "'disk': '1025M'", "'pids': 10",
                             "'timeout': 60.001", "'max_output': 1025", "'prewarm': 'true'"}) {
    CHECK_MESSAGE(rules.status(fields) == 403, std::string(fields));
  }
}

TEST_CASE("a ceiling on a rate is the rate of a request that names none") {
  const Rules rules("'disk_rate': '10M', 'net_rate': '1M'");
  CHECK(must(rules.admit("")).limits.disk_rate == 10 * MiB);
  CHECK(must(rules.admit("")).limits.net_rate == MiB);
  CHECK(must(rules.admit("'net_rate': '1.5K'")).limits.net_rate == 1536);
  CHECK(rules.status("'disk_rate': '11M'") == 403);
  CHECK(rules.status("'net_rate': 1048577") == 403);
}

TEST_CASE("folders hold through symlinks, dots and look-alike names") {
  const Rules rules("'folders': ['~/read', '~/write:rw']");
  for (const char* fields :
       {"'mounts': ['~/read:/r', '~/write/new/er:/w:rw']", "'mounts': ['~/write:/w']",
        "'mounts': ['~/read:/r:rw'], 'discard': true",
        "'mounts': ['~/read:/r:rw'], 'changes_to': '~/write/review'", "'log': '~/write/log'"}) {
    CHECK_MESSAGE(rules.status(fields) == 200, std::string(fields));
  }
  for (const char* fields :
       {"'mounts': ['~/read:/r:rw']", "'mounts': ['~/write-not:/w']", "'mounts': ['~/write/out:/w']",
        "'mounts': ['~/write/../write-not:/w']", "'mounts': ['~/write/absent/../out/new:/w:rw']",
        "'mounts': ['~/read/new:/w:rw'], 'discard': true", "'mounts': ['~/write:/w:rw']",
        "'changes_to': '~/read/review'", "'log': '~/write/out/log'", "'log': '~/write/config/pool.json'"}) {
    CHECK_MESSAGE(rules.status(fields) == 403, std::string(fields));
  }
  CHECK(rules.status("'log': '~/write/dangling'") != 200);
  for (const char* name : {"read", "write-not"}) CHECK(must(list_directory(rules.folder() / name)).empty());
}

TEST_CASE("hosts, ports and ranges stay within theirs") {
  const Rules rules("'allow_hosts': ['*.a.test', 'b.test:22', '@pypi'], 'allow_private': ['10.1.0.0/16']");
  for (const char* rule : {"x.a.test", "*.x.a.test:443", "B.test.:22", "pypi.org"})
    CHECK_MESSAGE(rules.status(fmt::format("'allow_hosts': ['{}']", rule)) == 200, std::string(rule));
  for (const char* rule : {"a.test", "xa.test", "x.a.test:22", "b.test", "*.b.test:22", "@npm", "10.1.0.1"})
    CHECK_MESSAGE(rules.status(fmt::format("'allow_hosts': ['{}']", rule)) == 403, std::string(rule));
  const std::string host = "'allow_hosts': ['x.a.test'], ";
  CHECK(rules.status(host + "'allow_private': ['10.1.2.0/24']") == 200);
  CHECK(rules.status(host + "'allow_private': ['10.0.0.0/8']") == 403);
  CHECK(rules.status(host + "'upstream_proxy': 'http://proxy.test:3128'") == 403);
}

TEST_CASE("a missing list bounds nothing, and an empty one allows nothing") {
  for (const char* fields :
       {"'mounts': ['~/read:/r:rw']", "'allow_hosts': ['a.test']", "'image': 'default'"}) {
    CHECK(Rules("").status(fields) == 200);
    CHECK(Rules("'folders': [], 'allow_hosts': [], 'images': []").status(fields) == 403);
  }
}

}  // namespace
}  // namespace mayfly::pool
