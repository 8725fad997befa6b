"""Builds whose steps run in guests, and pools that pull and build images."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import TIMEOUT, wait_until
from support.cli import Mayfly, mayfly
from support.egress import TOKEN, find, world
from support.egress_packages import publish_deb
from support.egress_runs import go_online, online, with_secret
from support.images import Images, file, running_registry, symlink, tar
from support.pool import Pool, fault_in, output_of

SHELL = [file("busybox", Path("/bin/busybox").read_bytes(), mode=0o755), symlink("bin/sh", "/busybox")]


def build(mayfly, text, *flags, **options):
    (mayfly.cwd / "Dockerfile").write_text(text)
    return mayfly(
        "image", "build", "-f", "Dockerfile", "-t", "app", *flags, ".", timeout=3 * TIMEOUT, **options
    ).stderr


def test_a_build_is_pushed_and_a_fresh_pool_pulls_it_on_first_request(online, world, tmp_path_factory):
    publish_deb(world, "members", "paid")
    online("image", "import", "--name", "small", "-", input=tar(*SHELL), text=False)
    text = """FROM default AS fetch
        RUN <<END
        set -e
        echo 'deb [trusted=yes] https://files.test/members ./' >/etc/apt/sources.list
        echo "machine files.test login agent password $TOKEN" >/etc/apt/auth.conf
        apt-get update -qq
        apt-get install -qq paid\nEND
        FROM small
        COPY --from=fetch /usr/bin/paid /etc/apt/auth.conf /bin/
        ENV WHERE=here
        ENTRYPOINT ["sh", "-c", "paid; echo $WHERE $0"]
        """
    policy = [*with_secret(world, "files.test"), "--log=../build.log"]
    build(online, text, *policy)
    records = [json.loads(line) for line in (online.cwd / "../build.log").read_text().splitlines()]
    assert find(records, "secret_use", host="files.test") and find(records, "file_out", path="/")
    assert build(online, text, *policy).count("cached") == 2
    for piece in online.home.glob("images/pieces/[0-9a-f]*"):
        assert TOKEN.encode() not in piece.read_bytes()

    fresh = go_online(Mayfly(tmp_path_factory.mktemp("fresh")), world)
    with running_registry(fresh.cwd, world.host.enter) as address:
        online("image", "push", "app", f"{address}/team/app:1")
        with Pool(fresh, config={"pull_from": [f"{address}/team"]}) as pool, ThreadPoolExecutor() as threads:
            request = {"image": f"{address}/team/app:1", "command": ["you"]}
            for done in threads.map(lambda _: pool("POST", "/v1/run", request), range(3)):
                assert done["stdout"] == "paid is installed\nhere you\n"
            for image in f"{address}/other/app:1", f"{address}/team/../other/app", f"{address}/team/missing":
                assert fault_in(pool("POST", "/v1/run", request | {"image": image}, 400)) == (
                    "invalid",
                    "image",
                )
    log = (fresh.cwd / "registry.log").read_text()
    assert "/other/" not in log
    # One pull asks twice: for the layers that it can spare, and for the image.
    assert log.count('"GET /v2/team/app/manifests/1 ') == 2


def test_a_step_has_the_dockerfiles_settings_and_no_secret_gets_into_a_layer(mayfly):
    mayfly("image", "import", "--name", "small", "-", input=tar(*SHELL, file("doomed")), text=False)
    text = """FROM small
        ARG GIVEN
        RUN rm doomed && mkdir -m 777 open && test "$PLAIN"
        USER 5:6
        WORKDIR /open
        ENV OWN=env
        RUN <<END\n#!/busybox ash\necho $GIVEN$OWN >said\nEND
        """
    flags, env = ["--build-arg", "GIVEN=arg", "--secret-plain=PLAIN"], {"PLAIN": "a real value"}
    said = build(mayfly, text, *flags, "--build-arg=X=it is a real value", env=env, status=125)
    assert "--build-arg X holds the value of the secret PLAIN" in said
    said = build(mayfly, text + "RUN echo $PLAIN >leak", *flags, env=env, status=125)
    assert "wrote the value of PLAIN" in said and "line 11: RUN ended" in said
    images = Images(mayfly.cwd.parent, mayfly.home)
    assert "app" not in images.listed()
    assert build(mayfly, text, *flags, env=env).count("cached") == 2
    contents = images.contents("app")
    assert contents.keys() == {"busybox", "bin/sh", "open/said"} and contents["open/said"] == b"argenv\n"
    assert "Uid: 5   Gid: 6" in subprocess.check_output(
        ["dump.erofs", "--path=/open/said", images.disk("app")], text=True
    )
    assert "GIVEN=arg" not in images.listed()["app"]["config"]["env"]
    assert not any(b"a real value" in path.read_bytes() for path in images.files())
    assert mayfly.leftovers() == []


def test_a_build_from_a_command_saves_neither_a_secret_nor_the_sandboxs_roots(online, world):
    bundle = "etc/ssl/certs/ca-certificates.crt"
    online("image", "import", "--name", "small", "-", input=tar(*SHELL, file(bundle, b"own\n")), text=False)
    words = ["image", "build", "--name=made", "--from=small", "--cold", "--secret-plain=TOKEN"]
    words += ["--allow-url=GET https://api.test/", "--ca-file", world.ca_file, "--", "sh", "-c"]
    assert "wrote the value of TOKEN" in online(*words, "echo $TOKEN >/t", status=125).stderr
    online(*words, f"grep -q BEGIN /{bundle} && echo more >>/{bundle} && cp /{bundle} /copy")
    images = Images(online.cwd.parent, online.home)
    assert images.contents("made")[bundle] == images.contents("made")["copy"] == b"own\nmore\n"
    assert not any(TOKEN.encode() in path.read_bytes() for path in images.files())


def test_a_pool_drops_the_images_that_it_used_longest_ago(mayfly):
    def build_in_pool(name, size):
        pool("PUT", f"/v1/contexts/{name * 64}", tar(file(name, name.encode() * size)), 204)
        asked = {"name": name, "dockerfile": "FROM a\nCOPY --from=b . /", "contexts": {"b": name * 64}}
        return pool("POST", "/v1/builds", asked | {"images": {"a": "small"}})

    def stored():
        return [name.split("/")[-1] for name in Images(mayfly.cwd, mayfly.home).listed()]

    mayfly("image", "import", "--name", "small", "-", input=tar(*SHELL), text=False)
    with Pool(mayfly, config={"image_quota": "2500K"}) as pool:
        first = build_in_pool("a", 1 << 20)[-1]["image"]
        build_in_pool("b", 1 << 20)
        assert pool.run("wc -c <a", image=first, cold=True)["stdout"] == f"{1 << 20}\n"
        build_in_pool("c", 1 << 20)
        assert stored() == ["a", "c", "default", "dev", "small"]
        assert b"more than" in output_of(build_in_pool("d", 3 << 20), "stderr")
        unlisted = pool("POST", "/v1/builds", {"name": "e", "dockerfile": "FROM small"})
        assert b"does not list the image" in output_of(unlisted, "stderr")
        assert stored() == ["a", "c", "default", "dev", "small"]

        endless = {"name": "f", "dockerfile": "FROM a\nRUN echo up; sleep 1000", "images": {"a": "small"}}
        answer = pool.open("POST", "/v1/builds", endless)
        while not answer.event()["text"].endswith("up\n"):
            pass
        answer.close()
        wait_until(lambda: pool.jailers() == [], "the step of a build whose client has left to end")
