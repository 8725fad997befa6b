#include "cli/agent/guest_home.h"

#include <unistd.h>

#include "cli/agent/settings_filter.h"
#include "cli/commands/copy.h"
#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "lib/api/requests.h"
#include "lib/base/files.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "workspace/content.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_file_size = 64 * MiB;
constexpr std::size_t least_secret_size = 12;  // a shorter value could be ordinary text
constexpr std::size_t key_end_size = 20;

constexpr const char* briefing = R"(
# This sandbox

You run in a Mayfly sandbox: a virtual machine that ends with this session. Your edits and commits in the
project reach the user at once. Files that git ignores, and all that is outside the project, stay here.
Changes to hooks, git's settings and agents' settings are withheld, so tell the user if one is needed.

The network has only the hosts that the user has allowed. A web request to any other gets a 403 that starts
with "mayfly: denied" and says what the user can run to allow it. Pass that on, and do not look for a way
around it. A connection to another port is just refused, and the user can allow it with
`mayfly update SANDBOX --allow-host HOST:PORT`. `hostname` prints the sandbox's id.
)";

struct Source {
  std::string path;  // from the home folder
  std::string real;
};

// People link these, and single skills, from a folder of their own. A deeper symlink stays a symlink.
std::vector<Source> copied_sources(const Profile& profile) {
  std::vector<Source> sources;
  const auto add = [&](const std::string& path) {
    if (const auto real = real_path(profile.on_host(path))) sources.push_back({path, *real});
  };
  for (const auto& path : profile.copied) {
    const auto names = list_directory(profile.on_host(path) + "/.");
    if (!names) add(path);
    for (const auto& name : names.value_or(Words())) {
      if (name != ".git") add(workspace::join_path(path, name));
    }
  }
  return sources;
}

struct Guest {
  std::string home;
  std::string placeholder;
};

Result<Guest> ask_guest(const PoolClient& pool, const std::string& sandbox, const HomeOrder& order) {
  const api::Command command{{"/bin/sh", "-c", R"(cd && pwd -P && { printenv "$0" || echo; })", order.key}};
  const Json answer =
      TRY(pool.call(api::exec_command(sandbox), encode_body(join_fields(command, order.command))));
  tell_notes(answer);
  const std::string output = field_text(answer, "stdout");
  const auto lines = split(output, '\n');
  if (lines.size() != 3)
    return with_hint(fail("the sandbox's user has no home folder, or its image has no /bin/sh"),
                     "-e HOME=/tmp gives it a home");
  return Guest{std::string(lines[0]), std::string(lines[1])};
}

// Gathers the files in a folder on the host, which then travels as any copied folder does.
class Staging {
 public:
  Staging(const HomeOrder& order, const Home& home, const LaunchFolder& folder, Guest guest)
      : order_(order), profile_(order.profile), home_(home), folder_(folder), guest_(std::move(guest)) {}

  Result<> fill() const {
    for (const Source& source : copied_sources(profile_)) {
      const auto copied =
          workspace::plan_mounts({.mounts = {{source.real, "/source"}}}, home_).and_then([&](const auto&) {
            return copy(source.real, source.path);
          });
      if (!copied) tell_user(fmt::format("~/{} is left out: {}", source.path, copied.error().message));
    }
    for (const SettingsFile& file : profile_.settings) TRY(add_settings(file));
    if (const std::string& path = profile_.instructions; !path.empty())
      TRY(folder_.write(path, read_file(staged(path), max_file_size).value_or("") + briefing));
    if (!profile_.conversations.empty()) TRY(link(conversations_place, profile_.conversations));
    return check_apart_from_mounts();
  }

 private:
  std::string staged(const std::string& path) const { return workspace::join_path(folder_.path(), path); }

  Result<> link(const std::string& target, const std::string& path) const {
    TRY(make_directories(parent_path(staged(path))));
    TRY(check(::symlink(target.c_str(), staged(path).c_str()), "cannot make the link ~/{}", path));
    return {};
  }

  Result<> write(const std::string& path, std::string content, mode_t mode) const {
    for (const auto& secret : order_.secrets) {
      if (secret.size() < least_secret_size || content.find(secret) == std::string::npos) continue;
      tell_user(fmt::format("~/{} enters without the value of a secret that it holds", path));
      content = replace_all(std::move(content), secret, withheld_mark);
    }
    return folder_.write(path, content, mode);
  }

  Result<> copy(const std::string& from, const std::string& path) const {
    const Fd parent = TRY(open_file(parent_path(from), O_PATH | O_DIRECTORY));
    const mode_t mode = TRY(workspace::status_beneath(parent.get(), file_name(from))).st_mode;
    if (S_ISLNK(mode)) return link(TRY(workspace::link_beneath(parent.get(), file_name(from))), path);
    if (S_ISREG(mode)) return write(path, TRY(read_file(from, max_file_size)), mode & S_IRWXU);
    for (const auto& name : S_ISDIR(mode) ? TRY(list_directory(from)) : Words()) {
      if (name != ".git") TRY(copy(workspace::join_path(from, name), workspace::join_path(path, name)));
    }
    return {};
  }

  Result<> add_settings(const SettingsFile& file) const {
    const std::string source = profile_.on_host(file.path);
    const auto own =
        (exists(source) ? read_file(source, max_file_size) : "").and_then([&](const auto& bytes) {
          return parse_settings(file.path, bytes);
        });
    if (!own) return in_context(source, own.error());
    Json settings = select_keys(*own, file.keys);
    if (mask_tokens(settings))
      tell_user(
          fmt::format("~/{} enters with {} in place of what looks like a token", file.path, withheld_mark));
    const std::string& placeholder = guest_.placeholder;
    const std::string key_end =
        placeholder.substr(placeholder.size() - std::min(placeholder.size(), key_end_size));
    Json set =
        substitute_json(file.set, {{"project", order_.project}, {"key", order_.key}, {"key_end", key_end}});
    settings.merge_patch(set);
    // A hook's script is often named by its whole path.
    std::string text = format_settings(file.path, settings);
    for (const auto& path : profile_.copied)
      text = replace_all(std::move(text), profile_.on_host(path), workspace::join_path(guest_.home, path));
    return write(file.path, std::move(text), S_IRUSR | S_IWUSR);
  }

  // In a mount, these files would be written back over the user's own.
  Result<> check_apart_from_mounts() const {
    for (const auto& name : names_in(folder_.path())) {
      const std::string place = workspace::join_path(guest_.home, name);
      for (const MountSpec& mount : order_.spec.workspace.mounts) {
        const std::string mounted = workspace::resolve_text("/", mount.guest);
        if (is_within(place, mounted) || is_within(mounted, place))
          return with_hint(fail("the agent's settings go to {}, where {} is mounted", place, mount.host),
                           "mount that elsewhere, or give the agent another home with -e HOME=/tmp");
      }
    }
    return {};
  }

  const HomeOrder& order_;
  const Profile& profile_;
  const Home& home_;
  const LaunchFolder& folder_;
  const Guest guest_;
};

}  // namespace

Words home_sources(const Profile& profile) {
  Words paths = profile.copied;
  for (const SettingsFile& file : profile.settings) paths.push_back(file.path);
  for (std::string& path : paths) path = workspace::resolve_on_host("/", profile.on_host(path));
  for (const Source& source : copied_sources(profile)) paths.push_back(source.real);
  return paths;
}

Result<> furnish_home(const PoolClient& pool, const std::string& sandbox, const HomeOrder& order) {
  const Guest guest = TRY(ask_guest(pool, sandbox, order));
  const Home home = TRY(Home::open());
  const LaunchFolder folder = TRY(LaunchFolder::create(home, order.profile));
  TRY(Staging(order, home, folder, guest).fill());
  return copy_content_in(pool, folder.path(), sandbox, guest.home);
}

}  // namespace mayfly::cli
