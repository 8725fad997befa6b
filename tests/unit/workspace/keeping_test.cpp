// What write-back, a refresh and the cache must not take from the user or from the task.
#include <sys/mman.h>
#include <sys/xattr.h>

#include <thread>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// As `chmod 600; setfacl -m u:1234:rw` leaves it: owner, that user, group, mask and others.
const std::string acl = *from_hex(
    "02000000"
    "01000600ffffffff"
    "02000600d2040000"
    "04000000ffffffff"
    "10000600ffffffff"
    "20000000ffffffff");
constexpr const char* acl_name = "system.posix_acl_access";

void set_attribute(const std::string& path, const char* name, const std::string& value) {
  REQUIRE(::setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0);
}

std::string attribute(const std::string& path, const char* name) {
  std::string value(256, '\0');
  value.resize(std::max<ssize_t>(::getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

TEST_CASE("a file that is replaced or renamed keeps its ACL and its attributes") {
  Fixture f;
  f.host("echo one >appended; echo two >renamed; echo three >narrowed; echo four >plain");
  for (const char* name : {"appended", "renamed", "narrowed"}) {
    set_attribute(f.source + "/" + name, acl_name, acl);
    set_attribute(f.source + "/" + name, "user.origin", name);
  }
  // What is made in the state folder would inherit this.
  set_attribute(f.home.data, "system.posix_acl_default", acl.substr(0, 6) + '\7' + acl.substr(7));
  f.start();
  f.guest("echo more | tee -a appended plain; mv renamed moved; chmod 400 narrowed");
  REQUIRE(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat appended; stat -c %a appended moved narrowed") == "one\nmore\n660\n660\n400\n");
  CHECK(attribute(f.source + "/appended", acl_name) == acl);
  CHECK(attribute(f.source + "/moved", acl_name) == acl);
  CHECK(attribute(f.source + "/appended", "user.origin") == "appended");
  CHECK(attribute(f.source + "/narrowed", "user.origin") == "narrowed");
  CHECK(attribute(f.source + "/plain", acl_name).empty());
}

TEST_CASE("a rename deletes no guarded file and no symlink that is withheld at its new place") {
  Fixture f;
  f.host(
      "mkdir -p app/.claude app/deep; echo mine >app/.claude/settings.local.json; echo code >app/main; echo "
      "rc >app/.mcp.json;"
      "ln -s /etc/hosts app/outside; ln -s ../../top app/deep/up; echo top >top");
  f.start();
  f.guest("mv app web; echo edited >>web/.mcp.json; mv web/deep/up high");
  for (int round = 0; round < 2; ++round) {
    CHECK(f.write_back().outcome == Writeback::complete);
    CHECK(f.host("find app web ! -type d | sort") ==
          "app/.claude/settings.local.json\napp/.mcp.json\napp/deep/up\napp/outside\nweb/main\n");
  }
  CHECK(mentions(withheld_out(f), "/work/app/.claude/settings.local.json runs_unasked"));
}

TEST_CASE("a move to another mount, or to a guarded name, deletes nothing that is withheld there") {
  Fixture f;
  f.host(
      "mkdir -p a/app b; cd a; echo rc >app/.mcp.json; echo code >app/main; echo env >plain; ln -s "
      "/etc/hosts outside; ln -s plain inside");
  f.spec.mounts = {{f.source + "/a", "/a", true}, {f.source + "/b", "/b", true}};
  f.start();
  f.guest("rm -r app outside inside; mv plain .envrc");
  f.guest(
      "mkdir app; echo edited >app/.mcp.json; echo code >app/main; ln -s /etc/hosts outside; ln -s plain "
      "inside",
      1);
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("find a b ! -type d | sort") == "a/app/.mcp.json\na/outside\na/plain\nb/app/main\nb/inside\n");
}

TEST_CASE("a later write-back leaves what the user has edited in a review folder") {
  Fixture f;
  f.spec.changes_to = f.folder / "review";
  f.start();
  f.guest("mkdir d e; echo one | tee edited removed untouched d/f e/f");
  REQUIRE(f.write_back().outcome == Writeback::complete);
  f.host("cd ../review/work; echo mine | tee edited removed d/added");
  f.guest("echo two | tee edited untouched; rm -r removed d e");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.host("cd ../review/work; grep -r . | sort; ls -d e || true") ==
        "d/added:mine\nedited:mine\nremoved:mine\nuntouched:two\n");
  CHECK(must(read_file(f.kept + "/work/edited")) == "two\n");
}

TEST_CASE("a folder that is only deleted still takes its guarded files along") {
  Fixture f;
  f.host("mkdir -p app/.claude; echo mine >app/.claude/settings.local.json; ln -s /etc/hosts app/outside");
  f.start();
  f.guest("rm -r app; echo other >.mcp.json");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("ls -A").empty());
}

TEST_CASE("a refresh leaves the guest the credential files that its task wrote") {
  Fixture f;
  f.start();
  f.guest("echo A=1 >.env; mkdir .ssh; echo host >.ssh/config; echo //r/:_authToken=made-up >.npmrc");
  REQUIRE(f.write_back().outcome == Writeback::complete);
  CHECK(must(f.refresh()).changed == 0);
  CHECK(f.guest("cat .env .ssh/config .npmrc") == "A=1\nhost\n//r/:_authToken=made-up\n");
  f.guest("echo B=2 >>.env");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat .env") == "A=1\nB=2\n");

  // What the user then puts there is a real secret.
  f.host("echo KEY=real >.env");
  must(f.refresh());
  CHECK(f.guest("cat .env; echo C=3 >.env") == "A=1\nB=2\n");
  f.write_back();
  CHECK(f.host("cat .env") == "KEY=real\n");
}

TEST_CASE("a sparse checkout in the guest deletes nothing on the host") {
  Repository r;
  r.host("mkdir in out; echo x | tee in/f in/gone out/f; git add .; git commit -qm more");
  r.start();
  r.guest("git status; git sparse-checkout set in; test ! -e out/f");
  CHECK(r.write_back().outcome == Writeback::complete);
  CHECK(r.host("git status --short").empty());
  r.guest("git rm -q in/gone; git commit -qm less");
  CHECK(r.write_back().outcome == Writeback::complete);
  CHECK(r.host("git status --short; ls in out") == "in:\nf\n\nout:\nf\n");
}

TEST_CASE("a task gets what was written through a mapping, though the file's times did not move") {
  Fixture f;
  std::string folder = f.source;
  SUBCASE("on a disk") {}
  SUBCASE("on tmpfs") { folder = "/dev/shm/" + file_name(f.folder.path()); }
  must(make_directories(folder));
  must(write_file(folder + "/f", "old"));
  f.spec.mounts = {{folder, "/work"}};
  const Fd file = must(open_file(folder + "/f", O_RDWR));
  auto* bytes =
      static_cast<volatile char*>(::mmap(nullptr, 3, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
  bytes[1] = bytes[0];
  std::this_thread::sleep_for(30ms);
  f.start();
  CHECK(f.guest("cat f") == "ood");
  bytes[0] = 'n';
  ::munmap(const_cast<char*>(bytes), 3);
  f.start();
  CHECK(f.guest("cat f") == "nod");
  must(remove_tree(folder));
}

}  // namespace
}  // namespace mayfly
