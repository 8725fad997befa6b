// `mayfly eval`: a cell of Python in a pool's sandbox.
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/exec.h"
#include "cli/commands/report.h"
#include "cli/remote/body.h"
#include "cli/remote/live_mounts.h"
#include "cli/remote/relay.h"
#include "lib/base/base64.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

// A cell could otherwise fill the caller's disk.
constexpr std::size_t max_images = 100;

struct ImageType {
  const char* mime;
  const char* extension;
  bool is_base64;
};

constexpr std::array image_types{ImageType{"image/png", "png", true}, ImageType{"image/jpeg", "jpg", true},
                                 ImageType{"image/svg+xml", "svg", false}};

// The guest chooses nothing of a file's name, and no file is ever replaced.
class ImageSaver {
 public:
  explicit ImageSaver(std::string folder) : folder_(std::move(folder)) {}

  Result<std::string> save(const std::string& bytes, const char* extension) {
    if (++saved_ > max_images) return fail("the cell showed more than {} images", max_images);
    if (!folder_.empty()) TRY(make_directories(folder_, 0777));
    for (;;) {
      const std::string path =
          fmt::format("{}{}figure-{}.{}", folder_, folder_.empty() ? "" : "/", ++number_, extension);
      const auto file = open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
      if (!file && file.error().errnum == EEXIST) continue;
      const auto written = file ? write_all(file->get(), bytes) : Failure(file.error());
      if (written) return path;
      if (file) ::unlink(path.c_str());
      return in_context("cannot save an image", written.error());
    }
  }

 private:
  std::string folder_;
  std::size_t number_ = 0;
  std::size_t saved_ = 0;
};

Result<> show_result(ImageSaver& images, const Json& event, OutputWriter& writer) {
  if (api::kind_of(event) == "exception")
    return writer.write(Stream::errors, TRY(api::read<api::CellException>(event)).traceback, endless);
  api::Texts data = TRY(api::read<api::CellResult>(event)).data;
  for (const auto& [mime, extension, is_base64] : image_types) {
    if (!data.contains(mime)) continue;
    const std::string& text = data[mime];
    const auto path = images.save(is_base64 ? from_base64(text).value_or("") : text, extension);
    if (!path) return Failure(path.error());
    return writer.write(Stream::output, fmt::format("[{} saved as {}]\n", mime, *path), endless);
  }
  return writer.write(Stream::output, data["text/plain"] + "\n", endless);
}

Result<> reset_context(const PoolClient& pool, const std::string& id, const std::string& context) {
  const auto dropped = pool.call(api::drop_context(id, context));
  // A context that was never used is as good as reset, if its sandbox is there.
  if (!dropped)
    TRY(dropped.error().kind == ErrorKind::not_found ? pool.call(api::inspect_sandbox(id)) : dropped);
  return {};
}

}  // namespace

Result<int> eval_command(const Words& words) {
  Arguments arguments(
      "mayfly eval [OPTIONS] ID [CODE]",
      "Run Python in a sandbox that `mayfly create` made, and print its last expression. Variables stay\n"
      "for the next call, also after Ctrl-C or a time-out. Without CODE, it is read from standard input.\n"
      "Images are saved as figure-N.png and the like. The status is 1 after an exception.",
      "  mayfly eval \"$id\" 'import pandas; sales = pandas.read_csv(\"/data/sales.csv\")'\n"
      "  mayfly eval \"$id\" 'sales.plot(); sales.describe()'\n");
  std::string context = "default";
  std::string folder;
  bool reset = false;
  ExecOptions settings;
  arguments.option("--context", "NAME", context, "Use this interpreter, with variables of its own");
  arguments.flag("--reset", reset, "End the interpreter first; without CODE, do only that");
  arguments.option("--images-to", "DIR", folder, "Save images here (default: the current folder)");
  settings.declare(arguments, "cell");
  ReportOptions common(arguments);
  const Words operands = TRY(parse_with_sandbox(arguments, words, 2));
  const api::ExecSettings own = TRY(settings.body());
  if (reset) TRY(reset_context(common.pool, operands[0], context));
  if (reset && operands.size() == 1) return 0;

  const auto code = operands.size() == 2 ? operands[1] : read_to_end(STDIN_FILENO, api::max_code_size);
  if (!code) return in_context("the code on standard input", code.error());
  Json body = join_fields(
      own, api::Cell{.code = decode_text_file(*code), .context = context, .stream = !common.json});
  const auto target = api::run_code(operands[0]);
  return with_live_mounts(common.pool, operands[0], {}, [&]() -> Result<int> {
    if (common.json) {
      const Json answer = TRY(common.pool.call(target, encode_body(std::move(body))));
      TRY(common.show(answer));
      return TRY(api::read<api::Ending>(answer)).exit_code;
    }
    ImageSaver images(folder);
    Json last;
    return relay_command(common.pool, target, std::move(body),
                         {.on_result = std::bind_front(show_result, std::ref(images))}, last);
  });
}

}  // namespace mayfly::cli
