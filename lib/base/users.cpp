#include "lib/base/users.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly {
namespace {

using Row = std::vector<std::string_view>;

std::optional<uid_t> parse_id(std::string_view text) {
  const auto id = parse_number<std::int32_t>(text);
  return id && *id >= 0 ? std::optional<uid_t>(*id) : std::nullopt;
}

// In both files the name comes first and the number third.
std::vector<Row> rows_of(std::string_view file, std::size_t columns) {
  std::vector<Row> rows;
  for (const auto line : split_lines(file)) {
    if (Row row = split(line, ':'); row.size() >= columns && parse_id(row[2])) rows.push_back(std::move(row));
  }
  return rows;
}

const Row* find_row(const std::vector<Row>& rows, std::string_view wanted) {
  const auto id = parse_id(wanted);
  const auto found = std::find_if(rows.begin(), rows.end(), [&](const Row& row) {
    return id ? parse_id(row[2]) == id : row[0] == wanted;
  });
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace

Result<User> resolve_user(std::string_view wanted, std::string_view passwd, std::string_view group) {
  const auto parts = split(wanted, ':');
  if (parts.size() > 2)
    return fail(ErrorKind::no_such_user, "the user '{}' is not USER or USER:GROUP", wanted);
  const std::string_view name = parts[0].empty() || parts[0] == "root" ? "0" : parts[0];
  const auto accounts = rows_of(passwd, 6);
  const auto groups = rows_of(group, 4);

  User user;
  const Row* account = find_row(accounts, name);
  if (account != nullptr) {
    user = {*parse_id((*account)[2]), parse_id((*account)[3]).value_or(0), {}, std::string((*account)[5])};
  } else if (const auto uid = parse_id(name)) {
    user = {.uid = *uid, .home = *uid == 0 ? "/root" : "/"};
  } else {
    return fail(ErrorKind::no_such_user, "the image's /etc/passwd has no user '{}'", name);
  }

  if (parts.size() == 2 && !parts[1].empty()) {
    const Row* row = find_row(groups, parts[1]);
    const auto gid = parse_id(row != nullptr ? (*row)[2] : parts[1]);
    if (!gid) return fail(ErrorKind::no_such_user, "the image's /etc/group has no group '{}'", parts[1]);
    user.gid = *gid;
  } else if (account != nullptr) {
    for (const Row& row : groups) {
      const auto members = split(row[3], ',');
      if (std::count(members.begin(), members.end(), (*account)[0]) > 0)
        user.groups.push_back(*parse_id(row[2]));
    }
  }
  user.groups.push_back(user.gid);
  return user;
}

std::string name_of_id(std::string_view file, uid_t id) {
  const std::string number = std::to_string(id);
  const auto rows = rows_of(file, 3);
  const Row* row = find_row(rows, number);
  return row != nullptr ? std::string((*row)[0]) : number;
}

}  // namespace mayfly
