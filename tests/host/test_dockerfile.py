"""`mayfly image build -f`, as far as it needs no VM."""

import gzip
import os
import subprocess

import pytest
from support.images import file, folder, images, oci_image, symlink, tar  # noqa: F401

# ruff: noqa: F811


class Project:
    def __init__(self, images):
        self.images = images
        self.folder = images.scratch / "project"
        self.folder.mkdir()
        base = tar(
            file("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
            file("etc/group", b"staff:x:50:\n"),
            folder("usr/bin"),
            symlink("bin", "usr/bin"),
        )
        images.ok(
            "import",
            oci_image(images.scratch / "base", [base], {"Env": ["PATH=/bin", "A=base"], "Cmd": ["old"]}),
        )

    def write(self, **files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def words(self, text, *flags):
        (self.images.scratch / "Dockerfile").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ["build", "-f", self.images.scratch / "Dockerfile", "-t", "app", *flags, self.folder]

    def build(self, text, *flags):
        """Returns its progress."""
        done = self.images.run(*self.words(text, *flags))
        assert (done.returncode, done.stdout) == (0, b"app\n"), done.stderr.decode()
        return done.stderr.decode()

    @property
    def config(self):
        return self.images.listed()["app"]["config"]

    def files(self, start=""):
        found = self.images.contents("app").items()
        return {path.removeprefix(start): content for path, content in found if path.startswith(start)}

    def owner(self, path):
        said = subprocess.check_output(
            ["dump.erofs", f"--path={path}", self.images.disk("app")], text=True
        ).split()
        return int(said[said.index("Uid:") + 1]), int(said[said.index("Gid:") + 1])


@pytest.fixture
def project(images):
    return Project(images)


def test_the_configuration(project):
    text = r"""# syntax=docker/dockerfile:1
        ARG BASE=wrong
        ARG SHARED=global
        from $BASE
        ARG SHARED
        ARG UNSET A=argument OWN=default
        ENV A=new OLD=$A QUOTED="a \"b\" $SHARED" \
        # a comment inside

            LITERAL='$A' ESCAPED=\$A\ b
        ENV LEGACY one  "two"
        ENV FORMS="${UNSET:-d} ${OWN:+p} ${UNSET-e} ${PATH#/} ${OWN%%e*} $TARGETARCH"
        LABEL "a b"=c version=${OWN}
        EXPOSE 80
        VOLUME /data
        HEALTHCHECK --interval=5m CMD true
        WORKDIR /a
        WORKDIR b c/../d
        USER app:staff
        SHELL ["/bin/bash", "-ec"]
        ENTRYPOINT echo "$A"
        """
    said = project.build(text, "--build-arg", "BASE=base", "--build-arg=OWN=given", "--build-arg", "TYPO=1")
    assert "no ARG took --build-arg TYPO" in said and "[2/15] line 5: ARG SHARED\n" in said
    expected = {
        "env": [
            *["PATH=/bin", "A=new", "OLD=base", 'QUOTED=a "b" global', "LITERAL=$A", "ESCAPED=$A b"],
            *["LEGACY=one  two", "FORMS=d p e bin giv "],
        ],
        "entrypoint": ["/bin/bash", "-ec", 'echo "$A"'],
        "cmd": [],
        "working_dir": "/a/d",
        "user": "app:staff",
        "shell": ["/bin/bash", "-ec"],
        "labels": {"a b": "c", "version": "given"},
    }
    assert project.config == expected
    assert "a/d" in project.images.tree("app")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(project, encoding):
    project.write(kept="", left="")
    (project.folder / ".dockerignore").write_bytes("left\r\n\r\n.docker*\r\n".encode(encoding))
    text = '# escape=`\nFROM base\n\nENV A=c:\\d `\n B=2\nCOPY . /w\nCOPY <<END /w/h\nline\nEND\nCMD ["x"]'
    project.build(text.replace("\n", "\r\n").encode(encoding))
    assert project.config["env"][1:] == ["A=c:\\d", "B=2"] and project.config["cmd"] == ["x"]
    assert project.files("w/") == {"kept": b"", "h": b"line\n"}


def test_copy_and_add(project):
    project.write(**{"a.txt": "a", "b.txt": "b", "src/deep/c": "c", "with space": "s", "root/bin/tool": "t"})
    (project.folder / "src/link").symlink_to("deep/c")
    (project.folder / "followed").symlink_to("/src/deep/c")
    (project.folder / "pack.tgz").write_bytes(gzip.compress(tar(file("in/tar", b"t", uid=7, gid=8))))
    (project.folder / "plain.gz").write_bytes(gzip.compress(b"no tar", mtime=0))
    project.build("""FROM base
        WORKDIR /w
        COPY *.txt nothing-* many/
        COPY a.txt renamed
        COPY a.txt followed .
        COPY --chown=app --chmod=750 src made/here
        COPY --chown=5 ["with space", "/w/json file"]
        COPY root /
        ADD pack.tgz plain.gz added/
        ARG WHO=you
        COPY <<-ONE <<"TWO" ./\n\t"$WHO" \\$WHO\n\tONE\n$WHO\nTWO""")
    assert project.files("w/") == {
        **{"many/a.txt": b"a", "many/b.txt": b"b", "renamed": b"a", "a.txt": b"a", "followed": b"c"},
        **{"made/here/deep/c": b"c", "made/here/link": "deep/c", "json file": b"s", "added/in/tar": b"t"},
        **{"added/plain.gz": gzip.compress(b"no tar", mtime=0), "ONE": b'"you" $WHO\n', "TWO": b"$WHO\n"},
    }
    tree = project.images.tree("app")
    assert tree["bin"][1] == "usr/bin" and tree["usr/bin/tool"][1] == b"t"
    assert tree["w/made/here/deep/c"][0] == "-rwxr-x---"
    owners = {"/w/made": (1000, 1001), "/w/json file": (5, 5), "/w/added/in/tar": (7, 8), "/w/a.txt": (0, 0)}
    assert {path: project.owner(path) for path in owners} == owners


def test_dockerignore(project):
    names = "a.log d/b.log d/keep.log d/e/c.tmp top.md README.md node/x node/y/z cache/f d/cache/f".split()
    project.write(**dict.fromkeys(names, ""))
    rules = "# a comment\n**/*.log\n!d/keep.log\n*/*/*.tmp\n*.md\n!README*\n/node/\n!node/y\ncache\n.*\n"
    project.write(**{".dockerignore": rules})
    project.build("FROM scratch\nCOPY . /")
    assert project.files().keys() == {"d/keep.log", "README.md", "node/y/z", "d/cache/f"}
    assert "line 2: there is no file 'a.log'" in project.images.refused(
        *project.words("FROM scratch\nCOPY a.log /")
    )


def test_nothing_outside_the_context_is_read(project):
    secret = project.images.scratch / "secret"
    secret.write_text("private")
    (project.folder / "absolute").symlink_to(secret)
    (project.folder / "up").symlink_to("..")
    for source in "../secret", secret, "absolute", "up/secret":
        assert "there is no file" in project.images.refused(*project.words(f"FROM scratch\nCOPY {source} /x"))
    project.build("FROM scratch\nCOPY . up/s* /")
    assert project.files() == {"absolute": str(secret), "up": ".."}


def test_stages_and_the_cache(project):
    project.write(first="1", second="2")
    text = """FROM base AS Maker
        COPY --chown=3:4 first /out/
        FROM base AS unused
        RUN this would need a VM
        FROM maker AS more
        COPY second /out/
        FROM scratch
        COPY --from=more /out /got
        COPY --from=0 /bin/../etc/gr* /got/
        COPY --from=base /etc/group /got/copy
        """
    assert "cached" not in project.build(text)
    group = b"staff:x:50:\n"
    assert project.files("got/") == {"first": b"1", "second": b"2", "group": group, "copy": group}
    assert project.owner("/got/first") == (3, 4)
    before = project.images.listed()["app"]["id"]

    os.utime(project.folder / "first", (0, 0))
    assert project.build(text).count("cached") == 5 and project.images.listed()["app"]["id"] == before
    project.write(second="3")
    assert project.build(text).count("cached") == 1 and project.files("got/")["second"] == b"3"
    assert "cached" not in project.build(text, "--no-cache")
    project.build(text, "--target", "maker")
    assert project.files("out/") == {"first": b"1"}
    project.images.ok("rm", "app", "base")
    assert not project.images.files()


REFUSED = {
    "ONBUILD RUN true": "ONBUILD is not supported",
    "RUNN true": "RUNN is not supported",
    "RUN --mount=type=cache,target=/a true": "RUN --mount is not supported",
    "COPY --parents a b": "COPY --parents is not supported",
    "COPY --chmod=u+x a b": "octal",
    "COPY one": "a source and a destination",
    "ADD https://a.test/b /": "only local files",
    "COPY --from=1 a b": "not an earlier stage",
    "ENV A": "NAME=VALUE",
    'ENV A="b': "not closed",
    "ENV A=${B/c/d}": "only those with",
    "ENV A=" + "${B:-" * 100 + "}" * 100: "nest deeper",
    "SHELL sh": "expected a list",
    "RUN <<END": "has no end",
    "CMD": "needs an argument",
    "FROM --platform=linux/arm64 base": "the only platform",
    "FROM base AS": "expected FROM IMAGE",
}


@pytest.mark.parametrize("line", REFUSED, ids=lambda line: line[:30])
def test_what_cannot_be_done_is_refused_before_a_step_runs(project, line):
    said = project.images.refused(*project.words(f"FROM base\nWORKDIR /new\n{line}\n"))
    assert "line 3: " in said and REFUSED[line] in said and "[1/" not in said


def test_a_failure_names_its_line_and_keeps_the_old_image(project):
    project.build("FROM base")
    before = project.images.listed()
    growing = "ENV A=$A$A\n" * 40
    for text, words in {
        "COPY --chown=nobody . /": "no user 'nobody'",
        growing: "expand to more than",
        "ENV B=${C:?set C}": "C: set C",
    }.items():
        done = project.images.run(*project.words("FROM base\nWORKDIR /new\n" + text))
        assert done.returncode == 125 and words in done.stderr.decode().split("mayfly image: line ")[1]
    assert project.images.listed() == before
    assert "cached" in project.build("FROM base\nWORKDIR /new")


def test_exclude_holds_for_the_context_as_it_does_for_a_mount(project):
    project.write(
        **dict.fromkeys([".env", "d/.env", "d/keys/a", "d/b", "keep"], ""), **{".dockerignore": "!.env\n"}
    )
    flags = [
        "--exclude=.env",
        f"--exclude={project.folder}/d/keys",
        "--exclude=d/b",
        "--exclude=.dockerignore",
    ]
    project.build("FROM scratch\nCOPY . /", *flags)
    assert project.files().keys() == {"keep"}
    beside = project.words("FROM scratch\nCOPY . /", f"--exclude={project.images.scratch}/base")
    assert "is not inside the context" in project.images.refused(*beside)


def test_a_setting_that_no_step_takes_is_refused_in_a_policy_too(project):
    project.write(policy='{"version": 1, "user": "nobody"}')
    said = project.images.refused(*project.words("FROM scratch", f"--policy={project.folder}/policy"))
    assert "user: a Dockerfile's steps do not take this setting" in said


def test_a_short_dockerfile_cannot_expand_to_much(project):
    doubled = "FROM scratch AS s0\nENV A=" + "a" * 1024 + "\n" + "ENV A=$A$A\n" * 11
    for line in "LABEL l{0}=$A\n", "FROM s{0} AS s{1}\n":
        text = doubled + "".join(line.format(n, n + 1) for n in range(40))
        assert "expand to more than 16 MiB in all" in project.images.refused(*project.words(text))


def test_a_record_that_could_not_be_read_is_not_stored(project):
    escaped = "FROM scratch\nENV A=" + "\1" * 1024 + "\n" + "ENV A=$A$A\n" * 11 + "LABEL a=$A\n"
    failed = project.images.run(*project.words(escaped))
    assert failed.returncode == 125 and b"the image's settings are over 16 MiB" in failed.stderr
    assert "app" not in project.images.listed()
    project.images.ok("rm", "base")


def test_many_copies_share_layers_and_keep_their_order_and_their_lines(project):
    project.write(**{f"f{n}": str(n) for n in range(200)})
    text = "FROM scratch\n" + "".join(f"COPY f{n} /d{n % 150}/f\n" for n in range(200))
    project.build(text + "WORKDIR /d149\nCOPY f0 g\n")
    assert project.files() == {f"d{n % 150}/f": b"%d" % n for n in range(200)} | {"d149/g": b"0"}
    assert len(list(project.images.home.glob("images/disks/*"))) < 40
    failed = project.images.run(*project.words(text + "COPY f0 /d0/f/x\nCOPY f0 /y\n"))
    assert failed.returncode == 125 and b"mayfly image: line 202: " in failed.stderr
