// mayfly-image, which `mayfly image` runs. It is a program of its own so that `mayfly` links no libarchive.
#include <sys/prctl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "lib/base/text.h"
#include "lib/base/version.h"
#include "lib/base/wire.h"
#include "rootfs/dockerfile/builder.h"
#include "rootfs/import/catalog.h"
#include "rootfs/import/commit.h"
#include "rootfs/import/export.h"
#include "rootfs/import/registry.h"

namespace mayfly::rootfs {
namespace {

constexpr auto program = "mayfly image";
constexpr int failure_status = 125;

struct Arguments {
  std::string command;
  std::string source;
  std::string destination;
  std::vector<std::string> refs;
  std::optional<std::string> name;
  std::optional<std::string> max_bytes;
  std::optional<std::uint64_t> cache_size;
  bool quiet = false;
  bool insecure = false;
  bool json = false;
};

void add_image_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--name", arguments.name, "The name to store it under")->type_name("NAME");
  command.add_option("--max-bytes", arguments.max_bytes, "Refuse more data than this (default 64G)")
      ->type_name("SIZE");
  command.add_flag("-q,--quiet", arguments.quiet, "Show no progress");
}

void add_examples(CLI::App& command, const std::vector<std::string>& examples) {
  std::string text = "Examples:";
  for (const std::string& words : examples) text += fmt::format("\n  {} {}", program, words);
  command.footer(text);
}

void describe(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "mayfly-image " MAYFLY_VERSION, "Print the version");
  auto* import = app.add_subcommand("import", "Import a `docker save` archive, an OCI layout or a root tar");
  import->add_option("FILE", arguments.source, "A file or folder, or - for standard input")->required();
  add_image_options(*import, arguments);

  auto* pull = app.add_subcommand("pull", "Fetch an image from a registry");
  pull->add_option("REF", arguments.source, "Such as python:3.12-slim or ghcr.io/OWNER/NAME:TAG")->required();
  add_image_options(*pull, arguments);
  pull->add_flag("--insecure", arguments.insecure, "Allow plain HTTP and unverified certificates");

  auto* push = app.add_subcommand("push", "Send an image to a registry");
  push->add_option("NAME", arguments.source, "A name or an id")->required();
  push->add_option("REF", arguments.destination, "Such as ghcr.io/OWNER/NAME:TAG")->required();
  push->add_flag("--insecure", arguments.insecure, "Allow plain HTTP and unverified certificates");
  push->add_flag("-q,--quiet", arguments.quiet, "Show no progress");

  auto* save = app.add_subcommand("export", "Write an image as an OCI archive");
  save->add_option("NAME", arguments.source, "A name or an id")->required();
  save->add_option("-o,--output", arguments.destination, "The file, or - for standard output")
      ->type_name("FILE")
      ->required();

  // `mayfly` runs this one itself; it is here for the help.
  app.add_subcommand("build", "Build an image from a Dockerfile, or from what one command makes of another")
      ->allow_extras();

  app.add_subcommand("ls", "List the images")
      ->alias("list")
      ->add_flag("--json", arguments.json, "Print JSON");
  app.add_subcommand("rm", "Remove images")
      ->add_option("NAME", arguments.refs, "A name or an id")
      ->required();

  auto* commit = app.add_subcommand("commit", "Store the root stream on standard input")->group("");
  commit->add_option("--from", arguments.source, "The image that the guest ran")->required();
  add_image_options(*commit, arguments);
  commit->get_option("--name")->required();

  auto* follow =
      app.add_subcommand("dockerfile", "Follow the request for a build on standard input")->group("");

  // For a pool: its image may be dropped, as may others, to keep all such within this many bytes.
  for (auto* command : {pull, follow}) command->add_option("--cache-size", arguments.cache_size)->group("");

  // For scripts/setup.
  app.add_subcommand("format", "Print the version of the image format")->group("");
  auto* make_default = app.add_subcommand("make-default", "Make a built-in image from a root tar")->group("");
  make_default->add_option("TAR", arguments.source)->required();
  make_default->add_option("FOLDER", arguments.destination)->required();

  add_examples(app, {"pull python:3.12-slim", "ls"});
  add_examples(*import, {"import --name app app.tar"});
  add_examples(*pull, {"pull --name py python:3.12-slim"});
  add_examples(*push, {"push app ghcr.io/acme/app:1"});
  add_examples(*save, {"export app -o app.tar"});
  add_examples(*app.get_subcommand("ls"), {"ls --json"});
  add_examples(*app.get_subcommand("rm"), {"rm python:3.12-slim"});
}

Result<ImageOptions> options_from(const Arguments& arguments) {
  ImageOptions options{.quiet = arguments.quiet, .is_cached = arguments.cache_size.has_value()};
  if (arguments.name) options.name = TRY(canonical_name(*arguments.name));
  if (arguments.max_bytes) {
    const auto size = parse_size(*arguments.max_bytes);
    if (!size) return in_context("--max-bytes", size.error());
    options.max_bytes = *size;
  }
  return options;
}

Result<Names> change_store(const Home& home, const Install& install, const Arguments& arguments) {
  const ImageStore store(home);
  const ImageOptions options = TRY(options_from(arguments));
  if (arguments.command == "import") return import_image(store, arguments.source, options);
  if (arguments.command == "pull") return pull_image(store, arguments.source, options, arguments.insecure);
  if (arguments.command == "rm") return remove_images(store, arguments.refs);
  if (arguments.command == "dockerfile")
    return dockerfile::build_image(
        home, install, TRY(wire::decode<dockerfile::Request>(TRY(read_to_end(STDIN_FILENO, 64 * MiB)))));
  if (arguments.command == "build") return fail("only `mayfly image build` can run a task");
  TRY(commit_image(store, TRY(open_image(home, install, arguments.source)), read_pipe(STDIN_FILENO),
                   options));
  return Names();  // standard output is the task's
}

Result<> run(const Arguments& arguments) {
  if (arguments.command == "format") return write_all(STDOUT_FILENO, fmt::format("{}\n", image_format));
  if (arguments.command == "make-default") return make_default_image(arguments.source, arguments.destination);
  const Home home = TRY(Home::open());
  const Install install = TRY(Install::find());
  if (arguments.command == "ls") return write_all(STDOUT_FILENO, list_images(home, install, arguments.json));
  const ImageStore store(home);
  if (arguments.command == "export")
    return export_image(store.disks(), TRY(open_image(home, install, arguments.source)),
                        arguments.destination);
  if (arguments.command == "push") {
    return push_image(store, TRY(open_image(home, install, arguments.source)), arguments.destination,
                      TRY(options_from(arguments)), arguments.insecure);
  }
  if (arguments.cache_size) ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  store.collect_garbage();  // makes room, if an import was interrupted
  auto names = change_store(home, install, arguments);
  if (names && !names->empty() && arguments.cache_size)
    TRY(store.trim_cached(tenant_of(names->front()), *arguments.cache_size));
  store.collect_garbage();
  TRY(names);
  return write_all(STDOUT_FILENO, names->empty() ? "" : join(*names, "\n") + "\n");
}

Error usage_error(CLI::App& app, const CLI::ParseError& error) {
  const auto chosen = app.get_subcommands();
  if (!chosen.empty())
    return {error.what(), fmt::format("see `{} {} --help`", program, chosen[0]->get_name())};
  const std::vector<std::string> commands{"import", "pull", "build", "export", "push", "ls", "rm"};
  const std::vector<std::string> words = app.remaining();
  const std::string hint = "the commands are " + join(commands, ", ");
  if (words.empty()) return {"a command is needed", hint};
  return {fmt::format("unknown command '{}'; the nearest is '{}'", words[0], nearest(words[0], commands)),
          hint};
}

}  // namespace
}  // namespace mayfly::rootfs

int main(int argc, char** argv) {
  using namespace mayfly::rootfs;
  CLI::App app("Manage the images that sandboxes start from.", program);
  Arguments arguments;
  describe(app, arguments);
  app.require_subcommand(1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    mayfly::report(program, usage_error(app, error));
    return failure_status;
  }
  arguments.command = app.get_subcommands().front()->get_name();
  const auto done = run(arguments);
  if (!done) mayfly::report(program, done.error());
  return done ? 0 : failure_status;
}
