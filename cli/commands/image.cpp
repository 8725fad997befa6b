// `mayfly image`. Building needs a sandbox. The rest is mayfly-image's, which keeps libarchive and
// its many libraries out of every `mayfly run`.
//
// A build's command and a Dockerfile's RUN reach the store in the same way. save_root() writes the guest's
// root stream to a file in a draft. mayfly-image then makes a layer of that file.

#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/run.h"
#include "cli/streams.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/confine/child.h"
#include "lib/confine/privileges.h"
#include "lib/policy/settings.h"
#include "rootfs/dockerfile/syntax.h"
#include "rootfs/image_store.h"
#include "sandbox/build_policy.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

using rootfs::dockerfile::max_dockerfile_bytes;

// For receiving a root stream, and again for storing it.
constexpr auto save_timeout = std::chrono::minutes(30);

// What a guest's stream may take for its names and records, beside its files' data.
constexpr std::uint64_t max_stream_overhead = GiB;

// The first of the secrets whose value these bytes hold.
std::string find_secret(const Spec& spec, std::string_view bytes) {
  for (const auto& entry : spec.plain_secrets) {
    if (bytes.find(entry.substr(entry.find('=') + 1)) != std::string_view::npos) return variable_name(entry);
  }
  return "";
}

// Writes the guest's root stream to the file. Fails if the stream holds the value of a --secret-plain.
Result<ByteTally> copy_root(Sandbox& sandbox, int file) {
  const Spec& spec = sandbox.spec();
  const Fd stream = TRY(sandbox.open_root_stream());
  const Deadline deadline = after(save_timeout);
  // A value may lie across two reads, so the end of each is searched again with the next.
  const std::size_t overlap = join(spec.plain_secrets, "").size();
  ByteTally tally;
  std::string searched;
  for (std::string chunk(256 * KiB, '\0');
       const std::size_t count = TRY(read_some(stream.get(), chunk, deadline));) {
    const std::string_view bytes(chunk.data(), count);
    tally.add(bytes);
    if (tally.size > spec.limits.disk + max_stream_overhead || Clock::now() > deadline)
      return with_hint(fail("the step's changes are larger than its disk"), "raise --disk");
    searched.erase(0, searched.size() - std::min(searched.size(), overlap)).append(bytes);
    if (const std::string name = find_secret(spec, searched); !name.empty())
      return with_hint(fail("the step wrote the value of {} into the image", name),
                       "remove it within the same command, or use --secret");
    TRY(write_all(file, bytes));
  }
  return tally;
}

// Saves the root stream of a task that has succeeded, and logs it. `image` names the image that it is for,
// and is empty for a Dockerfile's step.
Result<> save_root(Sandbox& sandbox, const std::string& path, const std::string& image) {
  const ByteTally tally = TRY(copy_root(sandbox, TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC)).get()));
  // The guest has now read all of its root, so this sees any disk error that would make the image wrong.
  TRY(sandbox.check_disks());
  Json record{{"path", "/"}, {"change", "modified"}};
  if (image.empty()) {
    record.update({{"size", tally.size}, {"sha256", tally.digest()}});
  } else {
    record.update({{"image", image}, {"confinement", confine::child_layers()}});
  }
  return sandbox.log().record_ahead(LogEvent::file_out, dump_json(record));
}

// Stores the root of a task that has succeeded on top of the image that it ran in.
Result<> commit(Sandbox& sandbox, const Install& install, const std::string& name) {
  const rootfs::Draft draft = TRY(rootfs::ImageStore(TRY(Home::open())).disks().make_draft());
  const std::string saved = draft.path() + "/changes";
  TRY(save_root(sandbox, saved, name));
  const Fd changes = TRY(open_file(saved, O_RDONLY));
  Process process = TRY(Process::spawn({
      .argv = {install.file("mayfly-image"), "commit", "--from=" + sandbox.spec().image, "--name=" + name,
               fmt::format("--max-bytes={}", sandbox.spec().limits.disk)},
      .fds = {changes.get(), STDERR_FILENO, STDERR_FILENO},
  }));
  if (process.wait(after(save_timeout)) != 0) return fail("the image {} was not saved", name);
  return {};
}

Result<int> build_from_command(const Words& words, const Install& install) {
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
  // The log names the image before it is stored, so a name that cannot be stored is refused now.
  TRY(rootfs::canonical_name(name));
  return run_here(std::move(plan), [&](Sandbox& sandbox) { return commit(sandbox, install, name); });
}

Words keys_left_out() {
  Words keys;
  for (const Setting& setting : settings()) {
    if (setting.in_build == InBuild::left_out) keys.emplace_back(setting.key);
  }
  return keys;
}

// An argument can reach the image through ENV, LABEL or COPY, which no sandbox sees.
Result<> check_no_secret_in(const std::map<std::string, std::string>& arguments, const Spec& spec) {
  for (const auto& [secret, value] : secret_values(spec)) {
    for (const auto& [name, text] : arguments) {
      if (text.find(value) == std::string::npos) continue;
      return with_hint(fail("--build-arg {} holds the value of the secret {}", name, secret),
                       fmt::format("leave it out: every RUN has ${} already", secret));
    }
  }
  return {};
}

// Adds the patterns of --exclude to those of .dockerignore, in which a name matches only at the top.
Result<> exclude_from_context(rootfs::dockerfile::Request& request, const Words& globs) {
  const std::string here = TRY(real_path("."));
  request.ignore = decode_text_file(request.ignore);
  for (const auto& glob : globs) {
    const bool is_name = glob.find('/') >= glob.find_last_not_of('/');
    request.ignore += fmt::format("\n{}/{}", is_name ? "**" : ".", glob);
    const std::string path = workspace::resolve_on_host(here, glob);
    if (const auto inside = workspace::path_under(path, request.folder); inside && !is_name)
      request.ignore += fmt::format("\n./{}", *inside);
  }
  return {};
}

Result<> read_files(rootfs::dockerfile::Request& request, std::string file) {
  if (file.empty()) file = request.folder + "/Dockerfile";
  request.dockerfile = TRY(file == "-" ? read_to_end(STDIN_FILENO, max_dockerfile_bytes)
                                       : read_file(file, max_dockerfile_bytes));
  const std::string own = file + ".dockerignore",
                    ignore = exists(own) ? own : request.folder + "/.dockerignore";
  if (exists(ignore)) request.ignore = TRY(read_file(ignore, max_dockerfile_bytes));
  return {};
}

Result<int> build_from_dockerfile(const Words& words, const Install& install) {
  Arguments arguments(
      "mayfly image build [-f DOCKERFILE] -t NAME [OPTIONS] CONTEXT",
      "Build an image from a Dockerfile, with each RUN in a sandbox of its own under these options.\n"
      "`mayfly image build --name NAME [--from REF] [RUN OPTIONS] -- COMMAND...` saves what one\n"
      "command makes of an image instead; add --help to that for its options.",
      "  mayfly image build -t app --allow-host @pypi:read .\n"
      "  mayfly image build --name data --allow-host @pypi:read -- pip install pandas\n");
  rootfs::dockerfile::Request request;
  std::string file;
  Words tags;
  Words build_arguments;
  bool emulate = false;
  arguments.option("-f,--file", "DOCKERFILE", file, "Or - for standard input (default: CONTEXT/Dockerfile)");
  arguments.options("-t,--tag", "NAME", tags, "The new image's name");
  arguments.options("--build-arg", "NAME[=VALUE]", build_arguments, "Set an ARG; with no value, copy yours");
  arguments.option("--target", "STAGE", request.target, "Build this stage (default: the last)");
  arguments.flag("--no-cache", request.no_cache, "Take every step anew");
  arguments.flag("-q,--quiet", request.quiet, "Show neither the steps nor their standard output");
  SettingOptions settings;
  settings.declare(arguments, keys_left_out());
  arguments.flag("--emulate", emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  const Words operands = TRY(arguments.parse(words, 1));
  if (tags.size() != 1) return fail("give the image one name, with -t");
  if (operands.empty())
    return with_hint(fail("no context was given"), "name the folder that COPY reads, such as .");
  request.name = TRY(rootfs::canonical_name(tags[0]));
  request.folder = TRY(real_path(operands[0]));
  TRY(read_files(request, file));
  for (const auto& entry : build_arguments) {
    const std::string name = variable_name(entry);
    const char* own = std::getenv(name.c_str());
    if (name != entry || own != nullptr)
      request.arguments[name] = name != entry ? entry.substr(name.size() + 1) : own;
  }

  const auto assignments = TRY(settings.assignments(request.folder));
  for (const Assignment& one : assignments) {
    if (one.setting->in_build == InBuild::left_out) {
      return with_hint(fail("{}: a Dockerfile's steps do not take this setting", one.origin),
                       "leave it out of the policy for a build");
    }
  }
  const RunOptions options;
  const Spec spec = TRY(RunPlan::make({}, options, assignments, {})).spec;
  TRY(check_no_secret_in(request.arguments, spec));
  TRY(exclude_from_context(request, spec.workspace.exclude));
  run_steps_under(request, assignments, spec, install);
  if (emulate) request.runner.emplace_back("--emulate");
  TRY(check(::dup2(TRY(file_of_request(request)).get(), STDIN_FILENO), "cannot start the builder"));
  return exec({install.file("mayfly-image"), "dockerfile"});
}

// mayfly-image follows a Dockerfile, and starts `mayfly image step` for each RUN. So a step is a run like any
// other, also on an emulated host.
Result<int> run_build_step(const Words& words) {
  Arguments arguments("mayfly image step --save-root FILE [RUN OPTIONS] -- COMMAND...",
                      "One RUN of `mayfly image build`.");
  std::string path;
  std::string tenant;
  std::string weight;
  Words image_env;
  arguments.option("--tenant", "NAME", tenant, "Whose log it is");
  arguments.option("--cpu-weight", "N", weight, "Its part of the tenant's weight");
  arguments.option("--save-root", "FILE", path, "Where its changes go");
  arguments.options("--image-env", "NAME=VALUE", image_env, "A variable that --env may overrule");
  RunOptions options;
  options.declare(arguments);
  Words command = TRY(arguments.parse_command(words));
  // The build has checked each --exclude against its own context.
  auto assignments = TRY(options.settings.assignments("/"));
  for (const auto& entry : image_env)
    assignments.insert(assignments.begin(), {&setting_for("env"), entry, "ENV"});
  const Words lead{"image", "step", "--save-root=" + path, "--tenant", tenant, "--cpu-weight", weight};
  RunPlan plan = TRY(RunPlan::make(lead, options, std::move(assignments), std::move(command)));
  plan.spec.tenant = tenant;
  plan.cpu_weight = parse_number<unsigned>(weight);
  // The builder's limit on its own memory is not for the VM.
  TRY(confine::limit_allocations_softly(UINT64_MAX));
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (options.emulate) return run_emulated(plan);
  return run_here(std::move(plan), [&](Sandbox& sandbox) { return save_root(sandbox, path, ""); });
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
    return (builds_from_a_command(rest) ? build_from_command : build_from_dockerfile)(rest, install);
  Words argv = words;
  argv.insert(argv.begin(), install.file("mayfly-image"));
  return exec(argv);
}

}  // namespace mayfly::cli
