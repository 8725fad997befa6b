"""A coding agent's whole job and a data agent's, each through the CLI and through the official MCP client."""

import base64
import json
import shutil
import socket
import subprocess
import urllib.request

import pytest
from support import TIMEOUT, wait_until
from support.cli import mayfly
from support.guests import use_images
from support.mcp import official_client, texts
from support.pool import Pool

TEST = """require("node:assert").match(require("node:fs").readFileSync("routes/users.js", "utf8"), /ada/);
require("./app.js");
"""
OLD, NEW = "res.send('respond with a resource');", "res.json(['ada']);"
COMMIT = "git -c user.name=agent -c user.email=agent@example.test commit -qam"
CELLS = [
    "import pandas; sales = pandas.read_csv('/data/sales.csv')",
    "sales.groupby('shop').sum()",
    "sales['absent']",
    "import matplotlib.pyplot as plt; sales.plot(); plt.show(); print(int(sales.amount.sum()))",
]


def git(project, *words):
    identity = ["-c", "user.name=person", "-c", "user.email=person@example.test"]
    return subprocess.check_output(["git", *identity, *words], cwd=project, text=True)


@pytest.fixture
def project(mayfly):
    use_images(mayfly, "build-slow-agents")
    folder = mayfly.cwd / "project"
    shutil.copytree((mayfly.home / "images").resolve().parent / "project", folder, symlinks=True)
    (folder / "test.js").write_text(TEST)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(folder, *words)
    return folder


@pytest.fixture
def data(mayfly):
    use_images(mayfly, "build-slow-agents")
    (mayfly.cwd / "data").mkdir()
    (mayfly.cwd / "data/sales.csv").write_text("shop,amount\nnorth,40\nsouth,1\nnorth,1\n")
    return ["--image=agents", "-v", "data:/data", "-m", "1G", "--timeout=30m"]


def fetch(place):
    def attempt():
        try:
            with urllib.request.urlopen(f"http://{place}/users", timeout=TIMEOUT) as page:
                return json.load(page)
        except OSError:
            return None

    return wait_until(attempt, "the dev server")


def edit_on_the_host(project):
    (project / "README.md").write_text("Lists users.\n")
    git(project, "add", "README.md")
    git(project, "commit", "-qm", "describe it")


def check_history(project):
    assert git(project, "log", "--format=%an: %s").splitlines() == [
        "agent: list users",
        "person: describe it",
        "person: first",
    ]
    assert git(project, "status", "--short") == "" and NEW in (project / "routes/users.js").read_text()


POLICY = ["--image=agents", "-v", "project:/work:rw", "-w", "/work", "-m", "1G", "--timeout=30m"]


def test_a_coding_agent_through_the_cli(mayfly, project):
    with Pool(mayfly):
        mayfly("create", "--name=job", *POLICY)
        assert "AssertionError" in mayfly("exec", "job", "npm", "test", status=1).stderr
        source = mayfly("cp", "job:routes/users.js", "-").stdout
        mayfly("cp", "-", "job:routes/users.js", input=source.replace(OLD, NEW))
        mayfly("exec", "job", "npm", "test")

        server = mayfly("exec", "-d", "job", "npm", "start").stdout.strip()
        place = mayfly("port", "job", "3000").stdout.strip()
        assert fetch(place) == ["ada"]
        wait_until(lambda: "GET /users" in mayfly("attach", "--no-follow", "job", server).stdout, "its log")

        patch = mayfly("diff", "job").stdout
        assert f"+  {NEW}" in patch and OLD in (project / "routes/users.js").read_text()
        subprocess.run(["git", "apply", "--check"], cwd=project, input=patch, text=True, check=True)
        edit_on_the_host(project)
        mayfly("refresh", "job")
        assert (
            mayfly("exec", "job", "sh", "-c", f"cat README.md; {COMMIT} 'list users'").stdout
            == "Lists users.\n"
        )
        assert fetch(place) == ["ada"]
        mayfly("rm", "job")
    check_history(project)


def test_a_coding_agent_through_mcp(mayfly, project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with official_client(mayfly, *POLICY, "-p", f"{port}:3000") as client:
        assert "users.js" in client.text("list_folder", path="routes")
        assert client.call("run_command", command="npm test")["isError"]
        client.text("edit_file", path="routes/users.js", old_text=OLD, new_text=NEW)
        client.text("run_command", command="npm test")

        server = client.text("start_command", command="npm start").split()[-1]
        assert fetch(f"127.0.0.1:{port}") == ["ada"]
        wait_until(lambda: "GET /users" in client.text("read_output", command_id=server), "its log")

        assert f"+  {NEW}" in client.text("show_diff")
        edit_on_the_host(project)
        client.text("refresh_mounts")
        assert client.text("read_file", path="README.md") == "Lists users.\n"
        client.text("run_command", command=f"{COMMIT} 'list users'")
        assert client.text("stop_command", command_id=server).startswith("exit code 143")
    check_history(project)


def test_a_data_agent_through_the_cli(mayfly, data):
    with Pool(mayfly):
        mayfly("create", "--name=job", *data)
        assert mayfly("eval", "job", CELLS[0]).stdout == ""
        (table,) = json.loads(mayfly("eval", "--json", "job", CELLS[1]).stdout)["results"]
        assert "<td>41</td>" in table["data"]["text/html"] and "north" in table["data"]["text/plain"]
        assert mayfly("eval", "job", CELLS[2], status=1).stderr.endswith("KeyError: 'absent'\n")
        said = mayfly("eval", "--images-to=charts", "job", CELLS[3]).stdout
        assert sorted(said.splitlines()) == ["42", "[image/png saved as charts/figure-1.png]"]
        assert (mayfly.cwd / "charts/figure-1.png").read_bytes().startswith(b"\x89PNG")
        assert mayfly("eval", "job", "plt.figure()").stdout == "[image/png saved as figure-1.png]\n"


def test_a_data_agent_through_mcp(mayfly, data):
    with official_client(mayfly, *data) as client:
        _, table, failed, chart = (client.call("run_python", code=cell) for cell in CELLS)
    assert "north      41" in texts(table)[0]
    assert failed["isError"] and "KeyError: 'absent'" in texts(failed)[0]
    said, image = chart["content"]
    assert said["text"].startswith("stdout:\n42\n") and base64.b64decode(image["data"]).startswith(b"\x89PNG")
