"""The CLI's mounts, logs and ports through a gateway, whose state folder is not the client's."""

import json
import socket

import pytest
from support import wait_until
from support.cli import Mayfly
from support.gateway import Service, tenant
from support.working_set import shell


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    config = {"tenants": [tenant("ann", max_sent="64M")]}
    with Service(Mayfly(tmp_path_factory.mktemp("server")), config=config) as running:
        yield running


@pytest.fixture
def cli(service, tmp_path):
    mayfly = Mayfly(tmp_path)
    mayfly.env |= service.client("ann").env
    shell(mayfly, "mkdir w data; echo old | tee w/a w/gone data/rows; echo SECRET >w/.env")
    return mayfly


def pieces(service):
    return {path.name: path.read_bytes() for path in service.mayfly.home.glob("depots/@ann/pieces/*")}


def test_a_run_sends_only_what_the_server_lacks_and_writes_back_through_the_guards(service, cli):
    shell(cli, "head -c 12M /dev/urandom >w/large")
    script = "ls -A; echo new >a; rm gone; echo x >.mcp.json; exit 3"
    done = cli.sh(script, "-v", "w:/w:rw", "-w", "/w", "--log=log", "--result=result", status=3)
    assert done.stdout == "a\ngone\nlarge\n" and "/w/.env" in done.stderr and "/w/.mcp.json" in done.stderr
    assert shell(cli, "ls -A w; cat w/a") == ".env\na\nlarge\nnew\n"
    events = {json.loads(line)["event"] for line in (cli.cwd / "log").read_text().splitlines()}
    assert events >= {"start", "file_in", "disk_in", "changes_out", "file_out", "file_withheld", "end"}
    assert json.loads((cli.cwd / "result").read_text())["writeback"] == "complete"
    first = pieces(service)
    assert not any(b"SECRET" in piece for piece in first.values())

    shell(cli, "head -c 10000 /dev/urandom >w/early")
    assert cli.sh("cat /w/a", "-v", "w:/w").stdout == "new\n"
    assert 0 < sum(len(piece) for name, piece in pieces(service).items() if name not in first) < 9 << 20
    assert [*cli.home.glob("sent/*"), *service.mayfly.home.glob("depots/@ann/changes/*")] == []


def test_a_kept_sandbox_is_reviewed_refreshed_and_forked_and_its_changes_outlive_it(service, cli):
    cli("create", "--name=box", "-v", "w:/w:rw", "-v", "data:/data", "-w", "/w", "--memory=128M")
    cli("exec", "box", "sh", "-c", "echo task >a")
    assert "-old\n+task\n" in cli("diff", "box").stdout
    shell(cli, "echo host | tee w/added data/rows")
    cli("refresh", "box")
    assert cli("exec", "box", "cat", "added", "/data/rows").stdout == "host\nhost\n"
    cli("sync", "box")
    assert shell(cli, "cat w/a w/added") == "task\nhost\n"
    assert "another machine" in cli("sync", "box", env={"MAYFLY_HOME": f"{cli.cwd}/other"}, status=125).stderr

    winner, loser = cli("fork", "-n2", "box").stdout.split()
    for copy, name in (winner, "won"), (loser, "lost"):
        cli("exec", copy, "touch", name)
    cli("sync", winner)
    cli("rm", winner, loser)
    assert shell(cli, "ls w") == "a\nadded\ngone\nwon\n"

    cli("exec", "box", "sh", "-c", "echo last >a")
    (id,) = cli("ls", "-q").stdout.split()
    cli("update", "box", "--timeout=1s")
    wait_until(lambda: cli("ls", "-q").stdout == "", "the sandbox to end")
    cli("sync", id)
    assert shell(cli, "cat w/a") == "last\n" and list(cli.home.glob("sent/*")) == []


def test_ports_are_published_on_the_client(cli):
    echo = """import socket
server = socket.create_server(("", 80))
while True:
    with server.accept()[0] as client: client.sendall(client.makefile("rb").read())"""
    done = cli("create", "-p", "0:80", "--memory=128M")
    id = done.stdout.strip()
    cli("exec", "-d", id, "python3", "-c", echo)

    def answer(place):
        try:
            with socket.create_connection(("127.0.0.1", int(place.split(":")[-1]))) as connection:
                connection.sendall(b"hello")
                connection.shutdown(socket.SHUT_WR)
                return connection.makefile("rb").read()
        except OSError as error:
            return error

    places = done.stderr.splitlines()[0], cli("port", id, "80").stdout
    for place in places:
        wait_until(lambda place=place: answer(place) == b"hello", "the server")
    cli("rm", id)
    wait_until(
        lambda: all(isinstance(answer(one), ConnectionRefusedError) for one in places), "the ports to close"
    )


def test_what_is_sent_is_bounded_and_checked(service):
    ann = service.client("ann")

    def sized(piece):
        return len(piece).to_bytes(8, "little") + piece

    assert ann("PUT", "/v1/pieces", sized(b"ab")[:-1], 400)["code"] == "invalid"
    assert ann("PUT", "/v1/pieces", (5 << 20).to_bytes(8, "little"), 413)["code"] == "too_large"
    assert ann("POST", "/v1/pieces", {"pieces": ["../a"]}, 400)["field"] == "pieces"
    ann("PUT", "/v1/pieces", sized(bytes(4 << 20)), 204)
    (zeros,) = [name for name, piece in pieces(service).items() if piece == bytes(4 << 20)]
    for hashes, status in (["0" * 64], 409), ([zeros] * 17, 413), ([], 400):
        assert (
            ann("POST", "/v1/sandboxes", {"disks": [{"guest": "/a", "pieces": hashes}]}, status)["field"]
            == "disks"
        )
    ann("GET", f"/v1/changes/..%2Fpieces%2F{zeros}/0", status=404)


def test_a_sync_fetches_only_what_is_new(service, cli):
    box = cli("create", "-v", "w:/w:rw", "-w", "/w").stdout.strip()
    cli("exec", box, "sh", "-c", "head -c 1M /dev/urandom >made")
    cli("sync", box, box)
    first, second = (record["size"] for record in service.mayfly.records("changes_out"))
    assert second < 1000 < 1 << 20 < first
    cli("rm", box)
    assert (cli.cwd / "w/made").stat().st_size == 1 << 20
