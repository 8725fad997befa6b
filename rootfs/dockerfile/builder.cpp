#include "rootfs/dockerfile/builder.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/base/users.h"
#include "lib/confine/privileges.h"
#include "rootfs/dockerfile/steps.h"
#include "rootfs/dockerfile/syntax.h"
#include "rootfs/import/registry.h"

namespace mayfly::rootfs::dockerfile {
namespace {

constexpr const char* default_path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

// Each layer costs time in proportion to the tree, so past this many, copies that follow each other share
// one.
constexpr std::size_t max_single_copies = 32;

// Runs a script that has a #! line. /dev/shm is not saved.
constexpr const char* script_runner =
    R"(printf %s "$1" >/dev/shm/script && chmod +x /dev/shm/script && exec /dev/shm/script)";

// A stage as far as it has been built.
struct State {
  static State of(ImageConfig config, Disk disk) {
    const Words env = std::exchange(config.env, {});
    State state{std::move(config), std::move(disk)};
    for (const auto& entry : env) {
      const std::size_t mark = std::min(entry.find('='), entry.size());
      state.set_variable(entry.substr(0, mark), entry.substr(std::min(mark + 1, entry.size())));
    }
    return state;
  }

  Result<State> duplicate() const {
    Disk copy = TRY(disk.duplicate());
    return State{config, std::move(copy), variables, env_places, layers};
  }

  void set_variable(const std::string& name, const std::string& value) {
    const auto [place, is_new] = env_places.try_emplace(name, config.env.size());
    if (is_new) config.env.emplace_back();
    config.env[place->second] = name + "=" + value;
    variables[name] = value;
  }

  // ENV wins over ARG.
  void set_argument(const std::string& name, const std::string& value) {
    if (!env_places.contains(name)) variables[name] = value;
  }

  std::string absolute(const std::string& path) const {
    return "/" + clean_path(path.starts_with('/') ? path : config.working_dir + "/" + path);
  }

  Words in_shell(const std::string& script) const {
    Words argv = config.shell.empty() ? Words{"/bin/sh", "-c"} : config.shell;
    argv.push_back(script);
    return argv;
  }

  Words command_of(const Instruction& step) const {
    if (step.is_list) return step.words;
    if (step.documents.size() == 1 && step.words.size() == 1) {
      const std::string& script = step.documents[0].body;
      return script.starts_with("#!") ? Words{"/bin/sh", "-c", script_runner, "sh", script}
                                      : in_shell(script);
    }
    std::string script = step.rest;
    for (const HereDocument& document : step.documents)
      script += fmt::format("\n{}{}", document.body, document.name);
    return in_shell(script);
  }

  Result<std::pair<uid_t, gid_t>> find_owner(const std::string& name) const {
    const auto files = disk_source(TRY(disk.duplicate()));
    const User user =
        TRY(resolve_user(name, TRY(files->read_text("etc/passwd")), TRY(files->read_text("etc/group"))));
    return std::pair(user.uid, user.gid);
  }

  ImageConfig config;
  Disk disk;
  Variables variables;                            // of both ARG and ENV
  std::map<std::string, std::size_t> env_places;  // in config.env
  std::size_t layers = 0;                         // that COPY and ADD have made
  bool has_own_cmd = false;
  std::vector<CopyStep> waiting;  // copies that `disk` does not have yet
};

Variables platform_arguments() {
  Variables all;
  for (const std::string side : {"BUILD", "TARGET"})
    all.insert({{side + "PLATFORM", "linux/amd64"},
                {side + "OS", "linux"},
                {side + "ARCH", "amd64"},
                {side + "VARIANT", ""}});
  return all;
}

class Builder {
 public:
  Builder(const Home& home, const Install& install, const Request& request, const Dockerfile& file,
          const Draft& draft)
      : home_(home), install_(install), request_(request), file_(file), draft_(draft) {}

  Result<> run() {
    if (!request_.folder.empty())
      context_.emplace(TRY(open_file(request_.folder, O_RDONLY | O_DIRECTORY)), IgnoreRules(request_.ignore));
    for (auto& [name, value] : globals_) {
      if (request_.arguments.contains(name)) value = request_.arguments.at(name);
    }
    for (const Instruction& step : file_.arguments) {
      TRY(at_line(step, declare(step, globals_,
                                [&](const auto& name, const auto& value) { globals_[name] = value; })));
    }
    TRY(plan(TRY(find_target())));
    for (const auto& [index, stage] : stages_) TRY(build_stage(index));
    for (const auto& [name, value] : request_.arguments) {
      if (!declared_.contains(name)) steps_.say(fmt::format("warning: no ARG took --build-arg {}", name));
    }
    State& last = stages_.rbegin()->second;
    if (last.disk.id.empty())
      last.disk = TRY(steps_.copy(last.disk, std::array{CopyStep{{.destination = "/"}}}));
    ImageRecord record = ImageRecord::of(last.config, last.disk);
    record.cache = steps_.made();
    return store_.publish(record, {request_.name}, request_.only_images.has_value());
  }

 private:
  static Result<> at_line(const Instruction& step, const Result<>& done) {
    return done ? done : step.blame(done.error());
  }

  Result<std::size_t> find_target() const {
    if (request_.target.empty()) return file_.stages.size() - 1;
    const auto found = std::ranges::find(file_.stages, to_lower(request_.target), &Stage::name);
    if (found == file_.stages.end()) return fail("--target: there is no stage named '{}'", request_.target);
    return found - file_.stages.begin();
  }

  // What a FROM or a COPY --from names. Only the ARGs before the first FROM count there.
  Result<std::string> origin_of(const Instruction& step) const {
    const Expander expander{&globals_, file_.escape, &text_budget_};
    if (step.flags.contains("platform")) {
      const std::string platform = TRY(expander.word(step.flags.at("platform")));
      if (platform != "linux/amd64" && platform != "amd64")
        return fail("the only platform is linux/amd64, and not '{}'", platform);
    }
    return expander.word(step.verb == Verb::from ? step.words[0] : step.flags.at("from"));
  }

  Result<std::optional<std::size_t>> find_stage(const Instruction& step, std::size_t before) const {
    const std::string origin = to_lower(TRY(origin_of(step)));
    const std::size_t named = std::ranges::find(file_.stages, origin, &Stage::name) - file_.stages.begin();
    if (origin.empty()) return fail("it names no image");
    if (step.verb == Verb::from) return named < before ? std::optional(named) : std::nullopt;
    const auto number = parse_number<std::size_t>(origin);
    if (!number && named == file_.stages.size()) return std::nullopt;
    if (number.value_or(named) >= before) return fail("--from={} is not an earlier stage", origin);
    return number.value_or(named);
  }

  // Finds the stages that the target needs, and opens their images. A missing stage or image is thus reported
  // before any step runs.
  Result<> plan(std::size_t target) {
    stages_[target];
    for (std::size_t index = target + 1; index-- > 0;) {
      if (!stages_.contains(index)) continue;
      const Stage& stage = file_.stages[index];
      TRY(at_line(stage.from, plan_origin(stage.from, index)));
      for (const Instruction& step : stage.steps) {
        if (step.flags.contains("from")) TRY(at_line(step, plan_origin(step, index)));
      }
      total_ += 1 + stage.steps.size();
    }
    return {};
  }

  Result<> plan_origin(const Instruction& step, std::size_t before) {
    if (const auto stage = TRY(find_stage(step, before))) {
      stages_[*stage];
    } else if (const std::string name = TRY(origin_of(step)); !images_.contains(name)) {
      images_[name] = TRY(open_origin(name));
    }
    return {};
  }

  Result<State> open_origin(const std::string& name) {
    if (name == "scratch") return State();
    if (request_.tars.contains(name)) {
      Blob tar{TRY(open_file(request_.tars.at(name), O_RDONLY))};
      tar.size = TRY(size_of(tar.file.get()));
      auto disk = TRY(steps_.unpack(tar));
      if (!disk) return fail("{} is not a tar", name);
      return State{.disk = std::move(*disk)};
    }
    const auto& only = request_.only_images;
    if (only && !only->contains(name)) return fail("the request does not list the image '{}'", name);
    const std::string ref = TRY(canonical_name(only ? only->at(name) : name));
    auto image = open_image(home_, install_, ref);
    if (!image && image.error().kind == ErrorKind::not_found && !only) {
      steps_.say("pulling " + ref);
      TRY(pull_image(store_, ref, {.quiet = request_.quiet}, false));
      image = open_image(home_, install_, ref);
    }
    if (!image) return Failure(image.error());
    return State::of(image->config, TRY(store_.disks().adopt(draft_, image->disk)));
  }

  Result<const State*> state_at(const Instruction& step, std::size_t before) const {
    const auto stage = TRY(find_stage(step, before));
    return &(stage ? stages_.at(*stage) : images_.at(TRY(origin_of(step))));
  }

  void announce(const Instruction& step) {
    steps_.say(fmt::format("[{}/{}] line {}: {:.160}", ++done_, total_, step.line, step.text));
  }

  Result<> build_stage(std::size_t index) {
    const Stage& stage = file_.stages[index];
    announce(stage.from);
    State state = TRY(TRY(state_at(stage.from, index))->duplicate());
    std::size_t size = encode_config(state.config).size();
    for (const auto& [name, value] : state.variables) size += name.size() + value.size();
    TRY(at_line(stage.from, text_budget_.spend(size)));
    if (!state.variables.contains("PATH")) state.set_variable("PATH", default_path);
    for (const Instruction& step : stage.steps) {
      const bool reads_disk =
          step.verb == Verb::run || step.verb == Verb::workdir || step.flags.contains("chown");
      if (reads_disk) TRY(add_waiting(state));
      announce(step);
      TRY(at_line(step, follow(step, state, index)));
    }
    TRY(add_waiting(state));
    stages_[index] = std::move(state);
    return {};
  }

  // `set` must change `variables`, since one ARG's value may use the one before it.
  Result<> declare(const Instruction& step, const Variables& variables, const auto& set) {
    for (const auto& [name, value] : step.pairs) {
      declared_.insert(name);
      const Variables& given = request_.arguments.contains(name) ? request_.arguments : globals_;
      if (value && !request_.arguments.contains(name)) {
        set(name, TRY((Expander{&variables, file_.escape, &text_budget_}.word(*value))));
      } else if (given.contains(name)) {
        TRY(text_budget_.spend(given.at(name).size()));
        set(name, given.at(name));
      }
    }
    return {};
  }

  Result<> follow(const Instruction& step, State& state, std::size_t stage) {
    const Variables& variables = state.variables;
    const Expander expander{&variables, file_.escape, &text_budget_};
    ImageConfig& config = state.config;
    switch (step.verb) {
      case Verb::arg: return declare(step, variables, std::bind_front(&State::set_argument, &state));
      case Verb::env:
      case Verb::label: {
        // Every value of one instruction sees the variables as they were before it.
        std::vector<std::pair<std::string, std::string>> pairs;
        pairs.reserve(step.pairs.size());
        for (const auto& [key, text] : step.pairs)
          pairs.emplace_back(TRY(expander.word(key)), TRY(expander.word(text.value_or(""))));
        for (const auto& [name, value] : pairs) {
          if (step.verb == Verb::env) state.set_variable(name, value);
          if (step.verb == Verb::label) config.labels[name] = value;
        }
        break;
      }
      case Verb::run: {
        Run run{state.command_of(step), {}, config.user, state.absolute(".")};
        for (const auto& [name, value] : variables) run.env.push_back(fmt::format("{}={}", name, value));
        state.disk = TRY(steps_.run(state.disk, run));
        break;
      }
      case Verb::copy:
      case Verb::add: return copy(step, state, expander, stage);
      case Verb::workdir: return enter(TRY(expander.word(step.rest)), state);
      case Verb::user: config.user = TRY(expander.word(step.rest)); break;
      case Verb::shell: config.shell = step.words; break;
      case Verb::entrypoint:
        config.entrypoint = state.command_of(step);
        if (!state.has_own_cmd) config.cmd.clear();
        break;
      case Verb::cmd:
        config.cmd = state.command_of(step);
        state.has_own_cmd = true;
        break;
      case Verb::from:
      case Verb::passed_over: break;
    }
    return {};
  }

  Result<> enter(const std::string& folder, State& state) {
    const std::string& path = state.config.working_dir = state.absolute(folder);
    const auto there = TRY(disk_source(TRY(state.disk.duplicate()))->resolve(path));
    if (there && there->type == S_IFDIR) return {};
    const auto owner = TRY(state.find_owner(state.config.user));
    state.disk =
        TRY(steps_.copy(state.disk, std::array{CopyStep{{.destination = path + "/", .owner = owner}}}));
    return {};
  }

  Result<> copy(const Instruction& step, State& state, const Expander& expander, std::size_t stage) {
    const std::string destination = TRY(expander.word(step.words.back()));
    const bool is_folder = destination.ends_with('/') || destination == "." || destination.ends_with("/.");
    Copy copy{.destination = state.absolute(destination) + (is_folder ? "/" : "")};
    if (step.flags.contains("chmod")) copy.mode = TRY(parse_mode(TRY(expander.word(step.flags.at("chmod")))));
    if (step.flags.contains("chown")) {
      const std::string owner = TRY(expander.word(step.flags.at("chown")));
      copy.owner = TRY(state.find_owner(parse_number<uid_t>(owner) ? owner + ":" + owner : owner));
    }
    std::vector<std::unique_ptr<Source>> disks;
    if (step.flags.contains("from"))
      disks.push_back(disk_source(TRY(TRY(state_at(step, stage))->disk.duplicate())));
    Source* source = !disks.empty() ? disks[0].get() : context_ ? &*context_ : nullptr;
    auto document = step.documents.begin();
    for (const auto& word : std::span(step.words).first(step.words.size() - 1)) {
      if (document != step.documents.end() && word == document->mark) {
        const std::string text = document->expands ? TRY(expander.document(document->body)) : document->body;
        copy.items.push_back(
            {nullptr, {{.type = S_IFREG, .target = text, .attributes = {.mode = 0644}}}, document++->name});
        continue;
      }
      const std::string pattern = TRY(expander.word(word));
      if (is_url(pattern)) return fail("only local files can be copied, and not {}", pattern);
      if (source == nullptr) return fail("this build has no folder to copy from");
      TRY(copy.add_items(*source, pattern));
    }
    if (step.verb == Verb::add) TRY(unpack_tars(copy, disks));
    // A copy from other disks is made at once, because it holds their descriptors while it waits.
    const bool waits = ++state.layers > max_single_copies && disks.empty();
    state.waiting.push_back({std::move(copy), waits ? &step : nullptr, std::move(disks)});
    return waits ? Result<>() : add_waiting(state);
  }

  Result<> add_waiting(State& state) {
    if (!state.waiting.empty()) state.disk = TRY(steps_.copy(state.disk, std::exchange(state.waiting, {})));
    return {};
  }

  // ADD takes a tar as the folder that it holds.
  Result<> unpack_tars(Copy& copy, std::vector<std::unique_ptr<Source>>& disks) {
    for (Copy::Item& item : copy.items) {
      if (item.source == nullptr || item.file.type != S_IFREG || !context_) continue;
      auto disk = TRY(steps_.unpack(TRY(context_->open(item.file))));
      if (disk) item = {disks.emplace_back(disk_source(std::move(*disk))).get(), {{.type = S_IFDIR}}};
    }
    return {};
  }

  const Home& home_;
  const Install& install_;
  const Request& request_;
  const Dockerfile& file_;
  const Draft& draft_;
  const ImageStore store_{home_};
  Steps steps_{store_, draft_, request_};
  std::optional<FolderSource> context_;
  Variables globals_ = platform_arguments();
  mutable TextBudget text_budget_;
  std::set<std::string> declared_;
  std::map<std::size_t, State> stages_;  // those that are needed, by their place in the file
  std::map<std::string, State> images_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace

Result<Names> build_image(const Home& home, const Install& install, const Request& request) {
  if (request.max_memory != 0) TRY(confine::limit_allocations_softly(request.max_memory));
  try {
    const Dockerfile file = TRY(Dockerfile::parse(request.dockerfile));
    const Draft draft = TRY(ImageStore(home).disks().make_draft());
    TRY(Builder(home, install, request, file, draft).run());
  } catch (const std::bad_alloc&) {
    return fail("the builder needs more memory than its ceiling allows");
  }
  return Names{request.name};
}

}  // namespace mayfly::rootfs::dockerfile
