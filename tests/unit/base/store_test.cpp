#include <unistd.h>

#include "lib/base/sha256.h"
#include "lib/store/blob_folder.h"
#include "lib/store/formats.h"
#include "lib/store/lease.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

constexpr stored::Format format{"mayfly test", 3};

TEST_CASE("no host removes a folder whose lock it could not see") {
  const TempFolder folder;
  ::setenv("MAYFLY_HOME", folder.path().c_str(), 1);
  std::optional lease = must(Lease::take(must(Home::open())));
  const auto make = [&] {
    std::string path = folder / new_held_name();
    must(make_directories(path));
    return path;
  };
  const std::string real = make();
  ::setenv(lease_variable, lease->variable.substr(lease->variable.find('=') + 1).c_str(), 1);
  const std::string emulated = make();
  CHECK(remove_if_abandoned(make()));
  CHECK(!remove_if_abandoned(real));
  ::setenv(lease_variable, "lease-00000000", 1);
  CHECK(!remove_if_abandoned(emulated));

  ::unsetenv(lease_variable);
  CHECK(!remove_if_abandoned(emulated));
  lease.reset();
  CHECK(remove_if_abandoned(emulated));
  CHECK(remove_if_abandoned(real));
  ::unsetenv("MAYFLY_HOME");
}

struct Leaf {
  std::string name;
  int size = 0;
  MAYFLY_STORED("leaf", name, size)
};

struct Tree {
  std::vector<Leaf> leaves;
  MAYFLY_STORED("tree", leaves)
};

// As a later release might have them.
struct GrownLeaf {
  int size = 0;
  std::string colour = "green";
  std::string name;
  MAYFLY_STORED("leaf", size, colour, name)
};

struct GrownTree {
  std::vector<GrownLeaf> leaves;
  MAYFLY_STORED("tree", leaves)
};

template <typename Record>
Result<Record> decode(std::string_view bytes) {
  return stored::decode<Record>(format, bytes, "it");
}

TEST_CASE("a stored record opens after a member was added and the others were moved") {
  const std::string name("a\n\n\xff\0b", 6);
  const auto tree = must(decode<GrownTree>(stored::encode(format, Tree{{{name, 7}, {"b", 8}}})));
  REQUIRE(tree.leaves.size() == 2);
  CHECK(tree.leaves[0].name == name);
  CHECK(tree.leaves[1].size == 8);
  CHECK(tree.leaves[1].colour == "green");
}

TEST_CASE("a stored record with an unknown field or version is left for the release that wrote it") {
  CHECK(decode<Tree>(stored::encode(format, GrownTree{{{}}})).error().errnum == EPROTO);
  CHECK(decode<Tree>(stored::encode({format.name, 4}, Tree{})).error().errnum == EPROTO);
}

TEST_CASE("a stored record that is cut short or too long is damaged") {
  const std::string bytes = stored::encode(format, Tree{{{"a", 7}}});
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK(decode<Tree>(bytes.substr(0, size)).error().errnum == 0);
  CHECK(fails_with(decode<Tree>(bytes + "x"), "it is damaged"));
}

TEST_CASE("a stored record cannot claim endless structures that have no fields") {
  CHECK(!decode<Tree>("mayfly test 3\ntree: leaves\n\n" + wire::encode(UINT64_MAX)));
}

TEST_CASE("a blob is read only if it matches its name, and adding it again mends it") {
  const TempFolder temp;
  const BlobFolder blobs(temp / "blobs", Flush::no);
  const std::string name = must(blobs.add("abc"));
  CHECK(name == sha256("abc"));
  must(write_file(blobs.path_of(name), "abd"));
  CHECK(fails_with(blobs.read(name, KiB), "is damaged"));
  must(blobs.add("abc"));
  CHECK(must(blobs.read(name, KiB)) == "abc");
  CHECK(fails_with(blobs.read("../blobs/" + name, KiB), "not the name"));
  CHECK(!blobs.use("../blobs/" + name));
}

TEST_CASE("trimming keeps the blobs that were used last") {
  const TempFolder temp;
  const BlobFolder blobs(temp / "blobs", Flush::yes);
  const std::string used = must(blobs.add("a")), unused = must(blobs.add("b"));
  const std::array<timespec, 2> long_ago{};
  for (const auto& name : {used, unused})
    ::utimensat(AT_FDCWD, blobs.path_of(name).c_str(), long_ago.data(), 0);
  REQUIRE(blobs.use(used));
  const std::uint64_t one = space_used(blobs.path_of(used));
  CHECK(blobs.trim(2 * one) == 0);
  SUBCASE("for room") { CHECK(blobs.trim(one) == one); }
  SUBCASE("for age") { CHECK(blobs.trim(UINT64_MAX, std::chrono::hours(1)) == one); }
  CHECK(names_in(blobs.folder()) == std::vector{used});
}

}  // namespace
}  // namespace mayfly
