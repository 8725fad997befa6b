#include "gateway/e2b/recipe.h"

#include "gateway/e2b/control.h"
#include "lib/base/text.h"

namespace mayfly::gateway::e2b {
namespace {

using Words = std::vector<std::string>;

// Escapes the text so that a Dockerfile takes it literally. The characters in `kept` keep their meaning.
std::string escaped(std::string_view text, std::string_view kept = "") {
  std::string word;
  for (const char next : text) {
    if (std::string_view("\\\"'$").find(next) != std::string_view::npos &&
        kept.find(next) == std::string_view::npos)
      word += '\\';
    word += next;
  }
  return word;
}

// It goes into a line of the Dockerfile, and of /etc/passwd.
Result<std::string> checked(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == ':';
  };
  if (!name.empty() && name[0] != '-' && std::ranges::all_of(name, is_allowed)) return name;
  return fail(ErrorKind::invalid, "'{:.100}' is not a user's name or a mode", name);
}

// E2B's steps differ from Docker's: they start as `user`, files belong to the current user, and USER adds an
// account.
class Translator {
 public:
  explicit Translator(Recipe& recipe) : recipe_(recipe) {}

  Result<> start() {
    add(fmt::format("FROM {}", Recipe::base_name));
    return become(default_user);
  }

  Result<> add_step(JsonObject& step) {
    const std::string type = step.text("type").value_or("");
    Words args = step.texts("args");
    const std::string files = step.text("filesHash").value_or("");
    recipe_.no_cache |= step.boolean("force").value_or(false);
    for (const char* key : {"forceUpload", "resolveSymlinks", "gzip"})
      step.boolean(key);  // the SDK acts on these
    TRY(finish(step));
    if (args.empty()) return fail(ErrorKind::invalid, "{} has no arguments", type);
    if (type == "ENV") return set_variables(args);
    args.resize(4);
    if (type == "USER") return become(args[0]);
    if (type == "WORKDIR") return enter(args[0]);
    if (type == "COPY" || type == "ADD") return copy(args, files);
    if (type != "RUN") return fail(ErrorKind::invalid, "the step {:.100} is not served", type);
    return run(args[1].empty() ? recipe_.user : args[1], in_login_shell(args[0]));
  }

 private:
  void add(const std::string& line) { recipe_.dockerfile += line + "\n"; }

  std::string absolute(const std::string& path) const {
    if (path.starts_with('/')) return path;
    return fmt::format("{}/{}", recipe_.workdir.empty() ? home_of(recipe_.user) : recipe_.workdir, path);
  }

  Result<> run(const std::string& user, const Words& argv) {
    if (user != recipe_.user) add("USER " + TRY(checked(user)));
    add("RUN " + dump_json(argv));
    if (user != recipe_.user && !recipe_.user.empty()) add("USER " + recipe_.user);
    return {};
  }

  Result<> become(const std::string& user) {
    if (TRY(checked(user)) != "root") TRY(run("root", {"/bin/sh", "-c", account_script, "sh", user}));
    recipe_.user = user;
    add("USER " + user);
    if (recipe_.workdir.empty()) add("WORKDIR " + absolute("."));
    return {};
  }

  Result<> enter(const std::string& path) {
    if (path != printable(path))
      return fail(ErrorKind::invalid, "the working folder holds a control character");
    recipe_.workdir = absolute(path);
    add("WORKDIR " + escaped(recipe_.workdir + "/."));
    return {};
  }

  // The builder takes a list here too, which lets a value have several lines.
  Result<> set_variables(const Words& args) {
    if (args.size() % 2 != 0) return fail(ErrorKind::invalid, "ENV takes names and values in pairs");
    Words pairs;
    for (std::size_t at = 0; at < args.size(); at += 2)
      pairs.push_back(escaped(args[at]) + "=" + escaped(args[at + 1], "$"));
    add("ENV " + dump_json(pairs));
    return {};
  }

  // The upload holds only what a pattern fits, so the folder above the first wildcard stands for all of it.
  Result<> copy(const Words& args, const std::string& files) {
    std::string source = args[0];
    if (const std::size_t wildcard = source.find_first_of("*?[{"); wildcard != std::string::npos)
      source = "./" + source.substr(0, source.rfind('/', wildcard) + 1);
    const std::string context = fmt::format("files-{}", recipe_.contexts.size() + 1);
    recipe_.contexts[context] = files;
    add(fmt::format("COPY --from={} --chown={}{} {}", context,
                    TRY(checked(args[2].empty() ? recipe_.user : args[2])),
                    args[3].empty() ? "" : " --chmod=" + TRY(checked(args[3])),
                    dump_json(Words{escaped(source), escaped(absolute(args[1]))})));
    return {};
  }

  Recipe& recipe_;
};

}  // namespace

std::vector<std::string> in_login_shell(const std::string& script) {
  return {"/bin/bash", "-l", "-c", script};
}

Result<Recipe> Recipe::parse(const Json& request) {
  JsonObject fields(request);
  const auto from_template = fields.text("fromTemplate");
  Recipe recipe{.base = from_template.value_or(fields.text("fromImage").value_or("")),
                .base_is_template = from_template.has_value(),
                .no_cache = fields.boolean("force").value_or(false),
                .start_command = fields.text("startCmd").value_or(""),
                .ready_command = fields.text("readyCmd").value_or("")};
  if (recipe.base.empty()) fields.refuse("fromImage", "this or fromTemplate is required");
  refuse_if_set(fields, "fromImageRegistry", "the server pulls with its own credentials");
  const auto steps = fields.array("steps");
  TRY(finish(fields));
  Translator translator(recipe);
  TRY(translator.start());
  for (std::size_t at = 0; at < steps.size(); ++at) {
    JsonObject step(*steps[at]);
    if (const auto added = translator.add_step(step); !added)
      return in_context(fmt::format("steps[{}]", at), added.error());
  }
  return recipe;
}

}  // namespace mayfly::gateway::e2b
