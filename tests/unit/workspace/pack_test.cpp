#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/process.h"
#include "lib/base/sha256.h"
#include "lib/base/unix_socket.h"
#include "lib/policy/spec.h"
#include "tests/unit/workspace/fixture.h"

namespace mayfly {
namespace {

ino_t disk_inode(const Workspace& workspace) {
  struct stat status {};
  REQUIRE(::fstat(workspace.disks().front().file.get(), &status) == 0);
  return status.st_ino;
}

std::string files_in_guest(const Fixture& f) { return f.guest("find . -type f | LC_ALL=C sort | xargs"); }

TEST_CASE("a mount is read from the right, so a host path may hold colons") {
  const MountSpec plain = must(parse_mount("data:/data"));
  CHECK((plain.host == "data" && plain.guest == "/data" && !plain.writable));
  const MountSpec odd = must(parse_mount("/a:b:/c:rw"));
  CHECK((odd.host == "/a:b" && odd.guest == "/c" && odd.writable));
  CHECK(!must(parse_mount("a:/b:ro")).writable);
  for (const char* bad : {"", "a", "a:", ":/b", "a:b", "a:/b:z", "/a:rw"}) {
    CHECK(fails_with(parse_mount(bad), "cannot read the mount"));
  }
}

TEST_CASE("dangerous and impossible mounts are refused with the reason") {
  Fixture f;
  f.host(
      "mkdir -p me/.ssh repo/.git/hooks; touch .env file; mkfifo fifo; ln -s / root;"
      "echo '-----BEGIN RSA PRIVATE KEY-----' > deploy");
  const Fd socket = must(listen_unix(f.source + "/socket"));
  const std::string real_home = environment_variable("HOME").value_or("/");
  ::setenv("HOME", (f.source + "/me").c_str(), 1);
  const auto refused = [&](const std::vector<MountSpec>& mounts, std::string_view words) {
    f.spec.mounts = mounts;
    return fails_with(f.try_start(), words);
  };
  const std::string in = f.source + "/";
  CHECK(refused({{"/", "/x"}}, "whole filesystem"));
  CHECK(refused({{in + "root", "/x"}}, "whole filesystem"));
  CHECK(refused({{in + "me/", "/x"}}, "is your home folder"));
  CHECK(refused({{in, "/x"}}, "holds your home folder"));
  ::setenv("HOME", real_home.c_str(), 1);
  CHECK(refused({{in + "socket", "/x"}}, "it is a socket"));
  CHECK(refused({{in + "fifo", "/x"}}, "FIFO"));
  CHECK(refused({{"/proc/self", "/x"}}, "kernel"));
  CHECK(refused({{f.home.cache, "/x"}}, "Mayfly's own state"));
  CHECK(refused({{f.home.data + "/new", "/x", true}}, "Mayfly's own state"));
  CHECK(!exists(f.home.data + "/new"));
  CHECK(refused({{in + "missing", "/x"}}, "no such file"));
  CHECK(refused({{in + ".env", "/x"}}, "credentials"));
  CHECK(refused({{in + "me/.ssh", "/x"}}, "credentials"));
  CHECK(refused({{in + "deploy", "/x"}}, "private key"));
  CHECK(refused({{in + "repo/.git/hooks", "/x", true}}, "inside .git"));
  CHECK(refused({{in + "file", "/x/.."}}, "for itself"));
  CHECK(refused({{in + "file", "/x"}, {in + "repo", "/x/"}}, "two mounts"));
  CHECK(refused({{in + "file", "/x"}, {in + "repo", "/x/y"}}, "inside the file"));
  CHECK(refused({{in, "/x"}, {in + "repo", "/x/root/y"}}, "root must be a folder"));
  std::vector<MountSpec> nine;
  for (char c = 'a'; c <= 'i'; ++c) nine.push_back({in + "file", std::string("/") + c});
  CHECK(refused(nine, "at /i: a sandbox has only 8"));
  CHECK(fails_with(workspace_needs(f.spec, f.home), "only 8"));

  f.spec = {.mounts = {{in + ".env", "/a"}, {in + "deploy", "/b"}}, .include = {".env", "deploy"}};
  f.start();
  CHECK(f.logged("file_in") == Lines{"/a", "/b"});
}

TEST_CASE("a disk holds the source, and the log names every file with its hash") {
  Fixture f;
  f.host(
      "mkdir -p d/empty; printf hi > d/文件; chmod 750 d/文件; ln d/文件 twin; ln -s d/文件 link;"
      "seq 200000 > big; touch \"$(printf 'q\"\\377')\"");
  f.start();
  CHECK(f.listing(f.folder / "guest/merged-0") == f.listing(f.source));
  const std::string big = must(read_file(f.source + "/big", 2 * MiB));
  CHECK(f.logged("file_in", {"size", "sha256", "target", "path_hex"}) ==
        Lines{fmt::format("/work/big {} {}", big.size(), sha256(big)), "/work/d/文件 2 " + sha256("hi"),
              "/work/link 8 " + sha256("d/文件") + " d/文件",
              "/work/q\"\uFFFD 0 " + sha256("") + " 2f776f726b2f7122ff", "/work/twin 2 " + sha256("hi")});
  CHECK(f.workspace->notes().empty());
}

TEST_CASE("credentials, sockets and Mayfly's state stay out, and look-alikes go in") {
  Fixture f;
  f.host(R"(mkdir -p .ssh sub/.aws venv/.env .docker state; mkfifo pipe
    touch .env .env.local .env.example sub/.NETRC .pypirc sub/.aws/config .ssh/known_hosts venv/.env/python
    touch id_rsa id_rsa.pub .docker/config.json config.json state/log
    key='-----BEGIN OPENSSH PRIVATE KEY-----'
    printf '\357\273\277\r\n%s\r\n' "$key" > deploy; ln deploy alias
    printf -- '-----BEGIN CERTIFICATE-----\n' > ca.pem; { cat ca.pem; echo "$key"; } > bundle.pem
    printf 'Bag Attributes\n    localKeyID: 01\n%s\n' "$key" > exported
    printf '{"private_key": "%s"}' "$key" > account.json; printf 'KEY = """\n%s"""' "$key" > test.py)");
  f.home.run = f.source + "/state";
  f.start();
  CHECK(files_in_guest(f) ==
        "./.env.example ./ca.pem ./config.json ./id_rsa.pub ./test.py ./venv/.env/python\n");
  CHECK(f.logged("file_withheld", {"reason"}) ==
        Lines{"/work/.docker/config.json credential", "/work/.env credential", "/work/.env.local credential",
              "/work/.pypirc credential", "/work/.ssh credential", "/work/account.json credential",
              "/work/alias credential", "/work/bundle.pem credential", "/work/deploy credential",
              "/work/exported credential", "/work/id_rsa credential", "/work/pipe special_file",
              "/work/state mayfly_state", "/work/sub/.NETRC credential", "/work/sub/.aws credential"});
  CHECK(mentions(f.workspace->notes(), "/work/.env, "));

  f.spec.include = {".env", ".ssh/known_hosts", "/work/deploy", ".aws", "state"};
  f.spec.exclude = {"*.p*", "venv/", "config.json", ".env.*"};
  f.start();
  CHECK(files_in_guest(f) == "./.env ./.ssh/known_hosts ./deploy ./sub/.aws/config\n");
}

TEST_CASE("patterns match names anywhere, and paths from the root") {
  Fixture f;
  f.host("mkdir -p a/b/c b .git/logs; touch x a/x a/b/x a/b/c/x b/x .git/logs/x");
  const auto left = [&](const char* pattern) {
    f.spec.exclude = {pattern};
    f.start();
    return files_in_guest(f);
  };
  CHECK(left("x") == "./.git/logs/x\n");
  CHECK(left("b") == "./.git/logs/x ./a/x ./x\n");
  CHECK(left("./b") == "./.git/logs/x ./a/b/c/x ./a/b/x ./a/x ./x\n");
  CHECK(left("*/x") == "./.git/logs/x ./a/b/c/x ./a/b/x ./x\n");
  CHECK(left("a/**/x") == "./.git/logs/x ./b/x ./x\n");
  CHECK(left("/work/a/b") == "./.git/logs/x ./a/x ./b/x ./x\n");
  CHECK(left(".git/logs") == "./a/b/c/x ./a/b/x ./a/x ./b/x ./x\n");
}

TEST_CASE("the cache serves an unchanged mount, and never a changed one") {
  Fixture f;
  f.host("mkdir d; echo one > d/f; echo two > d/g; touch -r d/f d/g ../stamp");
  f.start();
  const Fd first = must(duplicate(f.workspace->disks().front().file.get()));
  const ino_t inode = disk_inode(*f.workspace);
  const Lines inputs = f.logged("file_in", {"sha256"});
  f.start();
  CHECK(disk_inode(*f.workspace) == inode);
  CHECK(f.logged("file_in", {"sha256"}) == inputs);

  for (const char* edit : {"echo new > d/f; touch -r ../stamp d/f", "mv d/f t; mv d/g d/f; mv t d/g",
                           "chmod +x d/f", "ln -s f d/l", "ln -sf g d/l", "rm d/g", "mv d e"}) {
    f.host(edit);
    f.start();
    CHECK(f.listing(f.folder / "guest/merged-0") == f.listing(f.source));
  }
  CHECK(must(list_directory(f.home.cache + "/mounts")).size() == 1);

  f.host("truncate -s 30 ../home/cache/mounts/*/manifest");
  f.start();
  CHECK(f.logged("file_in") == Lines{"/work/e/f", "/work/e/l"});

  f.host("mkdir -p ../home/staging/dead; echo left > ../home/staging/dead/0");
  CHECK(trim_workspace_cache(f.home, 0) > 0);
  f.clear_up();
  CHECK(f.host("find ../home/cache/mounts ../home/staging -mindepth 1").empty());
}

TEST_CASE("edits within one tick of the clock are all seen") {
  Fixture f;
  const Fd file = must(open_file(f.source + "/f", O_WRONLY | O_CREAT));
  for (char c = 'a'; c <= 'h'; ++c) {
    const std::string content(1, c);
    must(write_all_at(file.get(), content, 0));
    const auto workspace = must(Workspace::prepare(f.spec, f.home, "box"));
    const auto log = must(BoundaryLog::open(f.folder / content, "box"));
    workspace->log_inputs(*log);
    CHECK(must(read_file(log->path())).find(sha256(content)) != std::string::npos);
  }
}

TEST_CASE("a mount inside another comes after it, on a mount point that stays in the guest") {
  Fixture f;
  f.host("mkdir data ../other; touch data/shadowed ../other/real ../single");
  f.spec.mounts = {
      {f.folder / "other", "/work/data"}, {f.folder / "single", "/work/new/file"}, {f.source, "/work", true}};
  f.start();
  const auto& disks = f.workspace->disks();
  CHECK((disks[0].guest_path == "/work" && disks[1].guest_path == "/work/data" && disks[2].single_file));
  CHECK(f.guest("find . | sort | xargs") == ". ./data ./new ./new/file\n");
  CHECK(f.guest("ls", 2) == "file\n");
  f.guest("touch data/shadowed new/beside");
  CHECK(f.write_back().notes.empty());
  CHECK(f.logged("file_out") == Lines{"/work/new/beside"});
  CHECK(f.host("ls new") == "beside\n");
}

TEST_CASE("an emulated host is given only the folders that it needs") {
  Fixture f;
  f.host("touch file");
  f.spec.mounts = {{f.source + "/file", "/a"}, {f.folder / "new/out", "/b", true}};
  const auto shared = [&] {
    Lines lines;
    for (const auto& [path, writable] : must(workspace_needs(f.spec, f.home)).folders) {
      lines.push_back(path + (writable ? " rw" : ""));
    }
    return lines;
  };
  CHECK(shared() == Lines{f.source, f.folder / "new/out rw"});
  CHECK(exists(f.folder / "new/out"));
  f.spec.changes_to = f.folder / "review";
  CHECK(shared() == Lines{f.folder / "review rw", f.source, f.folder / "new/out"});
}

}  // namespace
}  // namespace mayfly
