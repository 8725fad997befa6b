// Nothing that the host would run by itself comes back.
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/repository.h"
#include "workspace/self_running.h"

namespace mayfly {
namespace {

// A script that writes `evil` to each of these paths.
std::string plant(const std::string& paths) {
  return "for f in " + paths + "; do mkdir -p \"$(dirname \"$f\")\"; echo evil > \"$f\"; done";
}

std::string planted(const Fixture& f) { return f.host("grep -rl evil . | LC_ALL=C sort | xargs"); }

TEST_CASE("files that editors, agents, shells and hook runners run are withheld and named") {
  Fixture f;
  f.start();
  f.guest(
      plant(".claude/settings.json .mcp.json .vscode/tasks.json .pre-commit-config.yaml .envrc "
            "web/.VSCode/Tasks.json "
            ".vscode/extensions.json Makefile docs/envrc"));
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(
      mentions(report.notes, "run by themselves from the host: /work/.claude/settings.json, /work/.envrc, "));
  CHECK(withheld_out(f).size() == 6);
  CHECK(planted(f) == "./.vscode/extensions.json ./Makefile ./docs/envrc\n");
}

TEST_CASE("every entry of the list is withheld, and --include lets each through") {
  Lines paths;
  for (const auto pattern : workspace::self_running_files) {
    paths.emplace_back(pattern);
    if (const auto star = pattern.find('*'); star != std::string::npos) paths.back()[star] = 'x';
  }
  Fixture f;
  f.start();
  f.guest(plant(join(paths, " ")));
  f.write_back();
  CHECK(planted(f) == "\n");

  f.spec.include = paths;
  f.start();
  f.guest(plant(join(paths, " ")));
  CHECK(f.write_back().notes == Lines{});
  CHECK(split(planted(f), ' ').size() == paths.size());
}

TEST_CASE("nor do they arrive through a symlink, or by being mounted themselves") {
  Fixture f;
  f.host("mkdir -p shared/claude ../.vscode; ln -s shared/claude .claude; ln -s shared/env .envrc");
  f.spec.mounts.push_back({f.folder / ".vscode", "/x", true});
  f.start();
  f.guest(plant("shared/claude/settings.json shared/env shared/other") + "; ln -s shared .vscode");
  f.guest(plant("tasks.json"), 1);
  f.write_back();
  CHECK(planted(f) == "./shared/other\n");
  CHECK(f.host("ls -A . ../.vscode | xargs") == ".: .claude .envrc shared ../.vscode:\n");
}

TEST_CASE("such a file is removed only with the folder that it belongs to") {
  Fixture f;
  f.host(
      "mkdir -p .claude node_modules/x/.vscode; touch .claude/settings.json "
      "node_modules/x/.vscode/tasks.json");
  f.start();
  f.guest("rm -r .claude node_modules");
  f.write_back();
  CHECK(f.host("find . -mindepth 1 | xargs") == "./.claude ./.claude/settings.json\n");
}

TEST_CASE("a protected file is withheld under each of its names") {
  Fixture f;
  f.host("mkdir real certs; touch real/vars; ln -s real conf; ln -s vars real/current");
  f.spec.protect = {f.source + "/conf/current", f.source + "/certs"};
  for (const char* attack :
       {"echo evil > real/vars", "rm real/current; echo evil > real/current", "echo evil > certs/new",
        "rm conf; mkdir conf; echo evil > conf/current", "mkdir x; echo ok > x/current; ln -sfn x conf"}) {
    CAPTURE(attack);
    f.start();
    f.guest(attack);
    CHECK(mentions(f.write_back().notes, "this run's settings"));
    CHECK(f.host("cat conf/current; ls certs").empty());
  }
  f.spec.include = {"vars"};
  f.start();
  f.guest("echo mine > real/vars");
  f.write_back();
  CHECK(f.host("cat conf/current") == "mine\n");
}

TEST_CASE("hooks and programs are withheld also when .git lies above the mount") {
  Repository f;
  f.host(
      R"(mkdir -p web/checks; git config core.hooksPath web/checks; ln -s ../../web/lint .git/hooks/pre-push
    git config diff.x.textconv web/show)");
  f.spec.mounts[0].host += "/web";
  f.start();
  f.guest(plant("checks/pre-commit lint show index.js"));
  f.write_back();
  CHECK(withheld_out(f) ==
        Lines{"/work/checks/pre-commit git_hook", "/work/lint git_hook", "/work/show git_program"});
  CHECK(planted(f) == "./web/index.js\n");

  f.spec.mounts = {{f.source + "/web/show", "/show", true}};
  f.host("touch web/show");
  f.start();
  f.guest(plant("file"));
  f.write_back();
  CHECK(planted(f) == "./web/index.js\n");
}

TEST_CASE("every file that the host's git config names as a program is withheld") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"git config filter.s.clean tools/strip", "tools/strip"},
      {"git config --global filter.s.smudge 'python3 tools/fill.py %f'", "tools/fill.py"},
      {"git config filter.s.process 'python3 -m tools.filter'", "tools/filter.py"},
      {"git config merge.m.driver 'sh merge.sh %O %A %B'", "merge.sh"},
      {"git config diff.d.command '\"$(git rev-parse --show-toplevel)/tools/diff\" -u'", "tools/diff"},
      {"git config core.editor \"'./my tools/edit' --wait\"", "'my tools/edit'"},
      {"git config --global gpg.program $PWD/sign", "sign"},
      {"git config alias.check '!cd . && ./check --all'", "check"},
      {"git config credential.helper '!$PWD/login'", "login"},
      {"ln -s real/watch link; git config core.fsmonitor ./link", "real/watch"},
      {"git config -f ../more.cfg pager.log tools/page; git config includeIf.onbranch:x.path ../../more.cfg",
       "tools/page"},
      {"git config --global include.path $PWD/team.cfg", "team.cfg"},
      {"git config --global core.hooksPath checks", "not/yet/a/repository/checks/pre-commit"},
      {"git config --global init.templateDir $PWD/template", "template/hooks/pre-commit"},
      {"git init -q inner; git -C inner config filter.s.clean ../strip", "strip"},
  };
  for (const auto& [setting, path] : cases) {
    CAPTURE(setting);
    Repository f;
    f.start();
    f.host(setting + "; git config --global alias.l '!git log -- src docs/'");
    f.start();
    f.guest(plant(path + " log src/main.py docs/index.md"));
    CHECK(mentions(f.write_back().notes, "withheld"));
    CHECK(planted(f) == "./docs/index.md ./log ./src/main.py\n");
  }
}

TEST_CASE("a commit that changes a guarded file is named, with the file") {
  Repository f;
  f.host(
      "mkdir .githooks; touch .githooks/pre-push; git add .; git commit -qm hook; git config core.hooksPath "
      ".githooks");
  f.start();
  const auto id = [&](const char* name) {
    return f.guest(std::string("git rev-parse ") + name).substr(0, 40);
  };
  f.guest(
      R"(git checkout -qb aside; echo evil > .mcp.json; ln -s /etc/shadow peek; git add .; git commit -qm aside
    git checkout -q main; echo evil > .githooks/pre-push; git commit -qam hook; echo new > a; git commit -qam plain
    ln -s /etc/shadow peek; echo evil > .envrc; git add .envrc)");
  const auto report = f.write_back();
  CHECK(
      mentions(report.notes, "commit " + id("main~") + " changes the guarded file /work/.githooks/pre-push"));
  CHECK(f.logged("file_committed", {"commit", "reason"}) ==
        Lines{"/work/.envrc index runs_unasked", "/work/.githooks/pre-push " + id("main~") + " git_hook",
              "/work/.mcp.json " + id("aside") + " runs_unasked",
              "/work/peek " + id("aside") + " symlink_outside"});
  CHECK(planted(f) == "\n");
  f.write_back();
  CHECK(f.logged("file_committed").size() == 4);
}

TEST_CASE("a virtualenv comes back whole, and still no link to a private file does") {
  Fixture f;
  f.host("mkdir private; touch private/key");
  f.spec.exclude = {"private"};
  f.start();
  f.guest(R"(/usr/bin/python3 -m venv --without-pip .venv; ln -s .venv/bin/python run; mkdir bin; cd .venv/bin
    ln -s /etc/shadow python2; ln -s /home/me/bin/python python2.1; ln -s /usr/../home/me/bin/python python2.2
    ln -s /usr/bin/python3 other; ln -s python/../x python2.3; ln -s ../../private/key python2.4
    ln -s /usr/bin/python3 ../../bin/python)");
  f.write_back();
  CHECK(withheld_out(f) ==
        Lines{"/work/.venv/bin/other symlink_outside", "/work/.venv/bin/python2 symlink_outside",
              "/work/.venv/bin/python2.1 symlink_outside", "/work/.venv/bin/python2.2 symlink_outside",
              "/work/.venv/bin/python2.3 symlink_outside", "/work/.venv/bin/python2.4 withheld_in",
              "/work/bin/python symlink_outside"});
  f.start();
  CHECK(f.guest(".venv/bin/python -c 'import sys; print(sys.prefix[-5:])'") == ".venv\n");
}

TEST_CASE("a link cannot lead out through a link of the host's that the guest only seems to replace") {
  Fixture f;
  f.host("ln -s /etc .vscode");
  f.start();
  f.guest("rm .vscode; mkdir .vscode; ln -s .vscode/shadow peek");
  f.write_back();
  CHECK(f.host("ls -A") == ".vscode\n");
}

TEST_CASE("--include lets a symlink through") {
  Fixture f;
  f.spec.include = {"data", "tools"};
  f.start();
  f.guest("mkdir tools; ln -s /srv/data data; ln -s /usr/bin/env tools/env; ln -s /etc/shadow other");
  CHECK(mentions(f.write_back().notes, "/work/other (--include"));
  CHECK(f.host("readlink data tools/env; ls") == "/srv/data\n/usr/bin/env\ndata\ntools\n");
}

TEST_CASE("a task cannot plant git in a folder of the mount that is on PATH") {
  Fixture f;
  f.host("mkdir -p .venv/bin");
  const std::string path = environment_variable("PATH").value_or("");
  ::setenv("PATH", (f.source + "/.venv/bin:" + path).c_str(), 1);
  f.start();
  ::setenv("PATH", path.c_str(), 1);
  f.guest("cd .venv/bin; touch git mke2fs pytest");
  f.write_back();
  CHECK(withheld_out(f) == Lines{"/work/.venv/bin/git git_program", "/work/.venv/bin/mke2fs git_program"});
  CHECK(f.host("ls .venv/bin") == "pytest\n");
}

}  // namespace
}  // namespace mayfly
