#include "cli/commands/dockerfile.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/commands/run.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/confine/privileges.h"
#include "lib/policy/settings.h"
#include "rootfs/dockerfile/syntax.h"
#include "rootfs/image_store.h"
#include "sandbox/build_policy.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

using rootfs::dockerfile::max_dockerfile_bytes;

constexpr auto stream_timeout = std::chrono::minutes(30);

// What a guest's stream may take for its names and records, beside its files' data.
constexpr std::uint64_t max_stream_overhead = GiB;

Words keys_left_out() {
  Words keys;
  for (const Setting& setting : settings()) {
    if (setting.in_build == InBuild::left_out) keys.emplace_back(setting.key);
  }
  return keys;
}

Result<> save_root(Sandbox& sandbox, const std::string& path) {
  const ByteTally tally = TRY(copy_root(sandbox, TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC)).get()));
  TRY(sandbox.check_disks());
  return sandbox.log().record_ahead(
      LogEvent::file_out,
      dump_json({{"path", "/"}, {"change", "modified"}, {"size", tally.size}, {"sha256", tally.digest()}}));
}

// The first of the secrets whose value these bytes hold.
std::string find_secret(const Spec& spec, std::string_view bytes) {
  for (const auto& entry : spec.plain_secrets) {
    if (bytes.find(entry.substr(entry.find('=') + 1)) != std::string_view::npos) return variable_name(entry);
  }
  return "";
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

}  // namespace

Result<ByteTally> copy_root(Sandbox& sandbox, int file) {
  const Spec& spec = sandbox.spec();
  const Fd stream = TRY(sandbox.open_root_stream());
  const Deadline deadline = after(stream_timeout);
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
  return run_here(std::move(plan), [&](Sandbox& sandbox) { return save_root(sandbox, path); });
}

}  // namespace mayfly::cli
