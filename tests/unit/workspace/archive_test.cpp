#include "workspace/review/archive.h"

#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

constexpr const char* make_tree =
    "mkdir -p d/empty locked; printf hi > 新; echo x > run; chmod 750 run; ln run twin; ln -s ../run d/link;"
    "echo y > \"$(printf 'caf\\351')\"; echo z > d/$(printf %0200d 0); touch locked/f; chmod 555 locked; "
    "touch -d @7 run";

// Python makes the tars that no honest program would.
void forge_tar(const Fixture& f, const std::string& entries) {
  f.host(fmt::format(R"(python3 -c '
import io, tarfile as t
def add(name, type=t.REGTYPE, link="", size=0):
    entry = t.TarInfo(name)
    entry.type, entry.linkname, entry.size = type, link, size
    tar.addfile(entry, io.BytesIO(bytes(size)))
with t.open("../tar", "w") as tar: add("first"); {}')",
                     entries));
}

TEST_CASE("a tar of any format goes in with its modes, links and names, and is logged") {
  for (const char* format : {"gnu", "pax"}) {
    Fixture f;
    f.start();
    f.host(fmt::format("{}; tar -cf ../tar --format={} .", make_tree, format));
    CHECK(must(f.put_archive({"/in"})) == Lines{});
    CHECK(f.listing(f.folder / "guest/merged-0") == f.listing(f.source));
    CHECK(f.guest("stat -c %Y run") == "7\n");
    CHECK(mentions(f.logged("file_in", {"sha256"}), "/in/新 " + sha256("hi")));
    CHECK(f.host("ls ../home/staging").empty());
  }
}

TEST_CASE("a tar on the way in loses what a mount would") {
  Repository f;
  f.spec.mounts[0].host = f.folder / "empty";
  f.spec.exclude = {"*.log"};
  f.start();
  f.host(
      "git remote add o https://u:SECRET@example.com/r; echo SECRET | tee .env .env.ok .ssh/key x.log; "
      "mkfifo pipe;"
      "printf -- '-----BEGIN RSA PRIVATE KEY-----\\nSECRET%064d\\n' 0 > key.txt; tar -cf ../tar .");
  CHECK(mentions(must(f.put_archive({.path = "/in", .include = {".env.ok"}})), "withheld credential files"));
  CHECK(f.guest("grep -rl SECRET .; git status -s -uno; git remote") == "./.env.ok\no\n");
  CHECK(f.logged("file_withheld", {"reason"}) ==
        Lines{"/in/.env credential", "/in/.git/config git_credentials", "/in/.ssh credential",
              "/in/key.txt credential", "/in/pipe special_file", "/in/x.log excluded"});
}

TEST_CASE("a bad tar is refused by its kind, and changes nothing") {
  Fixture f;
  f.spec.max_bytes = MiB;
  f.host("mkdir d; touch f");
  f.start();
  const std::string before = f.listing(f.folder / "guest/merged-0");
  const auto refusal = [&] {
    const auto put = f.put_archive({"/in"});
    REQUIRE(!put);
    CHECK(f.listing(f.folder / "guest/merged-0") == before);
    return put.error().kind;
  };
  for (const char* entries :
       {R"(add("../out"))", R"(add("/abs"))", R"(add("l", t.SYMTYPE, ".."); add("l/out"))",
        R"(add("first/f"))", R"(add("h", t.LNKTYPE, "../../output"))", R"(add("h", t.LNKTYPE, "none"))",
        R"(add("x/y"); add("x"))", R"(add("n" * 300))"}) {
    CAPTURE(entries);
    forge_tar(f, entries);
    CHECK(refusal() == ErrorKind::invalid);
  }
  for (const char* entries : {R"(add("big", size=2**20 + 1))", R"(add("d/" * 128 + "f"))",
                              R"(add("a", size=2**19 + 1); add("b", t.LNKTYPE, "a"))"}) {
    CAPTURE(entries);
    forge_tar(f, entries);
    CHECK(refusal() == ErrorKind::too_large);
  }
  for (const char* damage : {"truncate -s 1536 ../tar", "truncate -s 512 ../tar",
                             "gzip ../tar; mv ../tar.gz ../tar", ": > ../tar"}) {
    CAPTURE(damage);
    forge_tar(f, R"(add("a", size=5000))");
    f.host(damage);
    CHECK(refusal() == ErrorKind::invalid);
  }
  CHECK(f.logged("file_in") == Lines{"/work/f"});
  for (const char* entries : {R"(add("d"))", R"(add("f/g"))"}) {
    forge_tar(f, entries);
    refusal();
  }
}

TEST_CASE("a folder comes out as a tar, under write-back's guards, and is logged") {
  Fixture f;
  f.spec.max_bytes = MiB;
  f.start();
  f.guest(make_tree);
  const std::string tree = f.listing(f.folder / "guest/merged-0");
  f.guest("touch .mcp.json x.log; ln -s /etc/passwd out; mkfifo pipe; chmod u+s run");
  CHECK(mentions(must(f.get_archive({.path = "/out", .exclude = {"*.log"}})), "/out/.mcp.json"));
  f.host("tar -xpf ../tar");
  CHECK(f.listing(f.source) == tree);
  CHECK(f.host("stat -c '%Y %h' run; ls ../home/staging ../home/kept | xargs") ==
        "7 2\n../home/kept: ../home/staging:\n");
  CHECK(mentions(f.logged("file_out", {"sha256"}), "/out/新 " + sha256("hi")));
  CHECK(withheld_out(f) == Lines{"/out/.mcp.json runs_unasked", "/out/out symlink_outside",
                                 "/out/pipe special_file", "/out/x.log excluded"});

  f.guest("head -c 2M /dev/urandom > large");
  CHECK(f.get_archive({"/out"}).error().kind == ErrorKind::too_large);
}

TEST_CASE("a client's tar names the credentials but does not hold them") {
  Fixture f;
  f.host("mkdir .ssh; echo SECRET | tee .env .ssh/key; echo x > a");
  ArchiveRequest request{f.source};
  f.save_patch(must(tar_folder(f.home, request)));
  CHECK(f.host("mv ../patch ../tar; grep -c SECRET ../tar || true") == "0\n");
  f.spec.mounts[0].host = f.folder / "empty";
  f.start();
  must(f.put_archive({"/in"}));
  CHECK(f.guest("ls -A") == "a\n");
  CHECK(f.logged("file_withheld", {"reason"}) == Lines{"/in/.env credential", "/in/.ssh credential"});
  request.path += "/.ssh";
  CHECK(fails_with(tar_folder(f.home, request), "credentials"));
}

TEST_CASE("a tar is unpacked on the host under the guards of its destination") {
  Repository f;
  f.host(
      "git config core.hooksPath hooks; mkdir ../t; cd ../t; mkdir hooks; echo new | tee a .env "
      "hooks/pre-commit;"
      "tar -cf ../tar .");
  const Spool tar{.file = must(open_file(f.folder / "tar", O_RDONLY))};
  const auto report = must(untar_into(f.home, {f.source}, "/out", tar));
  CHECK((report.outcome == Writeback::complete && mentions(report.notes, "/out/hooks/pre-commit")));
  CHECK(f.host("cat a b .env; ls hooks") == "new\nold\nold\n");
}

}  // namespace
}  // namespace mayfly
