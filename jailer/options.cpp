#include "jailer/options.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::jailer {
namespace {

constexpr std::size_t max_id_length = 64;

Result<std::pair<std::string, std::string>> split_pair(const std::string& text, std::size_t at,
                                                       std::string_view form) {
  if (at == std::string::npos || at == 0 || at + 1 == text.size()) return fail("expected {}", form);
  return std::pair(text.substr(0, at), text.substr(at + 1));
}

Result<std::string> normal_relative_path(std::string_view path) {
  std::vector<std::string> parts;
  for (const auto part : split(path, '/')) {
    if (part == "..") return fail("the path must not hold ..");
    if (!part.empty() && part != ".") parts.emplace_back(part);
  }
  return join(parts, "/");
}

Result<int> parse_fd(const std::string& text) {
  const auto fd = parse_number<int>(text);
  if (!fd || *fd < 0) return fail("expected a descriptor's number");
  return *fd;
}

template <auto member>
Result<> turn_on(Options& options, const std::string&) {
  options.*member = true;
  return {};
}

template <auto member>
Result<> set_path(Options& options, const std::string& value) {
  if (value.empty()) return fail("expected a path");
  options.*member = value;
  return {};
}

template <auto member>
Result<> set_owner(Options& options, const std::string& value) {
  const auto number = parse_number<std::uint32_t>(value);
  // To setresuid(), -1 means "leave as it is".
  if (value != "auto" && (!number || *number == UINT32_MAX)) return fail("expected a number or auto");
  options.*member = number;
  return {};
}

Result<> set_id(Options& options, const std::string& value) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  if (value.empty() || value.size() > max_id_length || !std::ranges::all_of(value, allowed)) {
    return fail("expected 1 to {} letters, digits and hyphens", max_id_length);
  }
  options.id = value;
  return {};
}

Result<> set_parent_cgroup(Options& options, const std::string& value) {
  options.parent_cgroup = TRY(normal_relative_path(value));
  return {};
}

Result<> check_cgroup_version(Options&, const std::string& value) {
  if (value != "2") return fail("only cgroup version 2 is supported");
  return {};
}

Result<> add_cgroup_setting(Options& options, const std::string& text) {
  const auto [file, value] = TRY(split_pair(text, text.find('='), "FILE=VALUE"));
  if (file.find('/') != std::string::npos || file.find('.') == std::string::npos || file.starts_with('.')) {
    return fail("expected a cgroup file such as memory.max");
  }
  options.cgroup_settings.push_back({file, value});
  return {};
}

Result<> set_resource_limit(Options& options, const std::string& text) {
  const auto [name, value] = TRY(split_pair(text, text.find('='), "NAME=NUMBER"));
  const auto number = parse_number<std::uint64_t>(value);
  if (!number) return fail("expected NAME=NUMBER");
  if (name != "fsize" && name != "no-file") return fail("the limits are fsize and no-file");
  (name == "fsize" ? options.max_file_size : options.max_open_files) = number;
  return {};
}

Result<> add_bind(Options& options, const std::string& text) {
  const auto [host, jail] = TRY(split_pair(text, text.rfind(':'), "HOST:JAILPATH"));
  std::string inside = TRY(normal_relative_path(jail));
  if (inside.empty()) return fail("nothing can be bound over the jail's root");
  options.binds.push_back({host, std::move(inside)});
  return {};
}

Result<> add_kept_fd(Options& options, const std::string& value) {
  options.kept_fds.push_back(TRY(parse_fd(value)));
  return {};
}

template <auto member>
Result<> set_fd(Options& options, const std::string& value) {
  options.*member = TRY(parse_fd(value));
  return {};
}

struct Flag {
  std::string_view name;
  std::string_view operand;  // empty for a switch
  Result<> (*apply)(Options&, const std::string&);
  std::string_view help;
  bool required = false;
};

constexpr auto flags = std::to_array<Flag>({
    {"--id", "ID", set_id, "names the jail; passed on to the program", true},
    {"--exec-file", "PATH", set_path<&Options::exec_file>, "the statically linked program", true},
    {"--uid", "N|auto", set_owner<&Options::uid>, "the user that it runs as", true},
    {"--gid", "N|auto", set_owner<&Options::gid>, "its group", true},
    {"--chroot-base-dir", "DIR", set_path<&Options::chroot_base>, "where jails are made (/srv/jailer)"},
    {"--sealed", "", turn_on<&Options::sealed>, "an empty read-only root, without /dev/net/tun"},
    {"--bind", "HOST:JAILPATH", add_bind, "show a file or folder read-only; repeatable"},
    {"--netns", "PATH", set_path<&Options::netns>, "join this network namespace, not an empty one"},
    {"--userns", "PATH", set_path<&Options::userns>, "join this user namespace"},
    {"--cgroup", "FILE=VALUE", add_cgroup_setting, "a cgroup v2 limit; repeatable"},
    {"--parent-cgroup", "PATH", set_parent_cgroup, "relative to the cgroup v2 mount"},
    {"--cgroup-version", "2", check_cgroup_version, "the only version"},
    {"--resource-limit", "NAME=N", set_resource_limit, "fsize or no-file (2048); repeatable"},
    {"--keep-fd", "N", add_kept_fd, "leave this descriptor to the program; repeatable"},
    {"--lifeline-fd", "N", set_fd<&Options::lifeline_fd>, "kill the program when this pipe closes"},
    {"--stop-fd", "N", set_fd<&Options::stop_fd>, "keep the program stopped while this is readable"},
    {"--daemonize", "", turn_on<&Options::daemonize>, "return once it has started, and leave it running"},
    {"--new-pid-ns", "", [](Options&, const std::string&) { return Result<>(); }, "always on"},
    {"--version", "", turn_on<&Options::show_version>, "print the version"},
    {"--help", "", turn_on<&Options::show_help>, "print this text"},
});

Result<const Flag*> find_flag(std::string_view name) {
  const auto* flag = std::ranges::find(flags, name, &Flag::name);
  if (flag != flags.end()) return flag;
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag& known : flags) names.emplace_back(known.name);
  return fail("unknown option {} (the nearest is {}; the program's own go after --)", name,
              nearest(name, names));
}

// Takes one flag, with its value, off the front of `rest`.
Result<const Flag*> take_flag(Options& options, std::span<const std::string>& rest) {
  const std::string& word = rest.front();
  rest = rest.subspan(1);
  const std::size_t equals = word.find('=');
  const Flag* flag = TRY(find_flag(std::string_view(word).substr(0, equals)));
  std::string value;
  if (equals != std::string::npos) {
    if (flag->operand.empty()) return fail("{} takes no value", flag->name);
    value = word.substr(equals + 1);
  } else if (!flag->operand.empty()) {
    if (rest.empty() || rest.front().starts_with("--")) return fail("{} needs {}", flag->name, flag->operand);
    value = rest.front();
    rest = rest.subspan(1);
  }
  if (auto applied = flag->apply(options, value); !applied) {
    return in_context(fmt::format("{} {}", flag->name, value), applied.error());
  }
  return flag;
}

}  // namespace

Result<Options> parse_options(std::span<const std::string> arguments) {
  Options options;
  std::vector<const Flag*> given;
  while (!arguments.empty() && arguments.front() != "--") given.push_back(TRY(take_flag(options, arguments)));
  if (!arguments.empty()) options.program_arguments.assign(arguments.begin() + 1, arguments.end());
  if (options.show_help || options.show_version) return options;

  for (const Flag& flag : flags) {
    if (flag.required && std::ranges::count(given, &flag) == 0) {
      return fail("{} is required (see --help)", flag.name);
    }
  }
  if (options.daemonize && (options.lifeline_fd >= 0 || options.stop_fd >= 0)) {
    return fail("{} needs the supervisor, which --daemonize does without",
                options.lifeline_fd >= 0 ? "--lifeline-fd" : "--stop-fd");
  }
  return options;
}

std::string usage() {
  std::string text =
      "Usage: mayfly-jailer --id ID --exec-file PATH --uid N --gid N [OPTIONS] [-- ARGUMENT...]\n\n"
      "Runs a program in a jail.\n\n";
  for (const Flag& flag : flags) {
    text += fmt::format("  {:<26}{}\n", fmt::format("{} {}", flag.name, flag.operand), flag.help);
  }
  return text +
         "\nExamples:\n"
         "  mayfly-jailer --id vm1 --exec-file /usr/bin/mayfly-vmm --uid auto --gid auto \\\n"
         "    --chroot-base-dir ~/jails --bind vmlinux:/vmlinux -- --api-sock /api.sock\n";
}

}  // namespace mayfly::jailer
