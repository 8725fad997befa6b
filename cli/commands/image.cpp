// `mayfly image`. Building needs a sandbox. The rest is mayfly-image's, which keeps libarchive and
// its many libraries out of every `mayfly run`.

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/dockerfile.h"
#include "cli/commands/run.h"
#include "cli/streams.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "lib/confine/child.h"
#include "lib/policy/settings.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto commit_timeout = 30min;

// A root that may hold a secret is searched whole before any of it is stored.
Result<Fd> open_root(Sandbox& sandbox) {
  if (sandbox.spec().plain_secrets.empty()) return sandbox.open_root_stream();
  Fd file = TRY(open_file(TRY(Home::open()).cache, O_TMPFILE | O_RDWR, 0600));
  TRY(copy_root(sandbox, file.get()));
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "cannot read the root again"));
  return file;
}

Result<> commit(Sandbox& sandbox, const Install& install, const std::string& name) {
  const Fd stream = TRY(open_root(sandbox));
  auto [ours, theirs] = TRY(make_socket_pair());
  Process process = TRY(Process::spawn({
      .argv = {install.file("mayfly-image"), "commit", "--from=" + sandbox.spec().image, "--name=" + name,
               fmt::format("--max-bytes={}", sandbox.spec().limits.disk), "--owner-fd=3"},
      .fds = {stream.get(), STDERR_FILENO, STDERR_FILENO, theirs.get()},
  }));
  theirs.reset();
  // mayfly-image asks before it stores the image. By then the guest has read everything that went into the
  // image, so any disk error has already happened and check_disks() will see it.
  const Deadline deadline = after(commit_timeout);
  if (std::array<char, 1> question{}; read_exact(ours.get(), question, deadline)) {
    TRY(sandbox.check_disks());
    TRY(sandbox.log().record_ahead(LogEvent::file_out,
                                   dump_json({{"path", "/"},
                                              {"change", "modified"},
                                              {"image", name},
                                              {"confinement", confine::child_layers()}})));
    TRY(send_all(ours.get(), "y"));
  }
  if (process.wait(deadline) != 0) return fail("the image {} was not saved", name);
  return {};
}

Result<int> build(const Words& words, const Install& install) {
  Arguments arguments(
      "mayfly image build --name NAME [--from REF] [RUN OPTIONS] -- COMMAND...",
      "Run a command in a sandbox and, if it succeeds, save what it made of the root as an image.\n"
      "Mounts are not saved.",
      "  mayfly image build --name data --allow-host @pypi:read -- pip install pandas matplotlib\n");
  std::string from;
  std::string name;
  arguments.option("--name", "NAME", name, "The new image's name");
  arguments.option("--from", "REF", from, "The image to start from (default: default)");
  RunOptions options;
  options.declare(arguments, {"from", "name"});
  Words command = TRY(arguments.parse_command(words));
  if (name.empty())
    return fail("--name is required with --from or a command, which are not for a Dockerfile");
  if (command.empty()) return with_hint(fail("no command was given"), "put one after --");

  // As with a Dockerfile's RUN, the image's entrypoint has no say.
  auto assignments = TRY(options.settings.assignments());
  if (std::ranges::count(assignments, &setting_for("name"), &Assignment::setting) > 0)
    return with_hint(fail("a build's sandbox has no name"), "leave `name` out of the policy for a build");
  assignments.insert(assignments.begin(), {&setting_for("entrypoint"), "", "--entrypoint"});
  if (!from.empty()) assignments.push_back({&setting_for("image"), from, "--from"});
  RunPlan plan = TRY(RunPlan::make({"image", "build", "--name=" + name}, options, std::move(assignments),
                                   std::move(command)));
  if (options.emulate) return run_emulated(plan);
  const Spec& spec = plan.spec;
  if (!spec.from.empty()) return fail("an image is built from an image, and not from a checkpoint");
  if (!spec.env.empty() || !spec.workdir.empty() || !spec.user.empty()) {
    tell_user(
        "-e, -w and -u hold for this build and are not saved in the image; to keep them, build from a "
        "Dockerfile");
  }
  return run_here(std::move(plan), [&](Sandbox& sandbox) { return commit(sandbox, install, name); });
}

// A build from a Dockerfile has neither --name nor a command.
bool builds_from_a_command(const Words& words) {
  if (!words.empty() && (words[0] == "-f" || words[0].starts_with("--file"))) return false;
  return std::ranges::any_of(words, [](const std::string& word) {
    return word == "--" || variable_name(word) == "--name" || variable_name(word) == "--from";
  });
}

}  // namespace

Result<int> image_command(const Words& words) {
  const Install install = TRY(Install::find());
  const Words rest(words.begin() + (words.empty() ? 0 : 1), words.end());
  if (!words.empty() && words[0] == "step") return run_build_step(rest);
  if (!words.empty() && words[0] == "build")
    return (builds_from_a_command(rest) ? build : build_from_dockerfile)(rest, install);
  Words argv = words;
  argv.insert(argv.begin(), install.file("mayfly-image"));
  return exec(argv);
}

}  // namespace mayfly::cli
