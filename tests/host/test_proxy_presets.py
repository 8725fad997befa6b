"""Real clients fetch under a preset's :read form, and cannot publish."""

import hashlib
import json

import pytest
from support.egress import TOKEN, sandbox, world
from support.egress_packages import make_wheel, publish_deb, publish_npm, publish_wheel


@pytest.fixture
def client(world, sandbox, tmp_path):
    """Returns a guest that has this preset, and a function that runs a script there."""

    def start(preset, **settings):
        guest = sandbox(preset, ca_files=[world.ca_file], **settings)
        names = ["PIP_CERT", "REQUESTS_CA_BUNDLE", "npm_config_cafile"]
        guest.env |= dict.fromkeys(names, guest.env["SSL_CERT_FILE"]) | {"HOME": str(tmp_path)}
        return guest, lambda script: guest.run("sh", "-ec", script, cwd=tmp_path)

    return start


def refused(guest):
    guest.proxy.finish()
    return [
        f"{each['method']} {each['host']}{each['path']}"
        for each in guest.proxy.find("request", decision="deny")
    ]


def test_pip_fetches_and_twine_cannot_upload(world, client, tmp_path):
    publish_wheel(world, "leftpad")
    guest, run = client("@pypi:read")
    fetch = "python3 -m pip --isolated download --disable-pip-version-check -i https://pypi.org/simple"
    fetched = run(f'{fetch} --cert "$PIP_CERT" leftpad')
    assert (tmp_path / "leftpad-1.0-py3-none-any.whl").exists(), fetched.stderr

    upload = f"twine upload -u me -p word --disable-progress-bar {make_wheel(tmp_path / 'dist', 'loot')}"
    assert "403" in run(f"{upload} --repository-url https://pypi.org/legacy/").stdout
    assert refused(guest) == ["POST pypi.org/legacy/"]
    guest, run = client("@pypi:read")
    assert guest.curl("-d", "x", "https://upload.pypi.org/legacy/").returncode == 6


def test_npm_installs_and_audits_and_cannot_publish(world, client, tmp_path):
    publish_npm(world, "open", "leftpad", tmp_path)
    manifest = json.loads((tmp_path / "package.json").read_text())
    (tmp_path / "package.json").write_text(json.dumps(manifest | {"name": "@me/loot", "version": "1.0.0"}))
    (tmp_path / ".npmrc").write_text(
        "registry=https://registry.npmjs.org/\n//registry.npmjs.org/:_authToken=mine\n"
    )
    guest, run = client("@npm:read")
    guest.env |= {"npm_config_update_notifier": "false", "npm_config_fetch_retries": "0"}
    done = run("npm ci --no-audit; node -e 'require(\"leftpad\")'; npm audit")
    assert "leftpad is installed" in done.stdout and "found 0 vulnerabilities" in done.stdout, done.stderr
    assert "403" in run("npm publish").stderr
    assert refused(guest) == ["PUT registry.npmjs.org/@me%2floot"]
    assert guest.proxy.find("request", method="POST", status=200)


def test_apt_fetches(world, client, tmp_path):
    publish_deb(world, "open", "hello")
    (tmp_path / "lists/partial").mkdir(parents=True)
    (tmp_path / "sources.list").write_text("deb [trusted=yes] http://deb.debian.org/open ./\n")
    settings = {
        "Dir::Etc": tmp_path,
        "Dir::State": tmp_path,
        "Dir::Cache": tmp_path,
        "APT::Sandbox::User": "root",
    }
    (tmp_path / "config").write_text("".join(f'{name} "{value}";\n' for name, value in settings.items()))
    guest, run = client("@debian:read")
    guest.env["APT_CONFIG"] = str(tmp_path / "config")
    done = run("apt-get update; apt-get download hello")
    assert list(tmp_path.glob("hello_*.deb")), done.stderr
    assert refused(guest) == []


def test_git_and_lfs_fetch_and_cannot_push(world, client, tmp_path):
    bare = world.make_repository("large.git")
    content = "a large file\n"
    oid = hashlib.sha256(content.encode()).hexdigest()
    link = {"href": f"https://github-cloud.githubusercontent.com/objects/{oid}"}
    stored = {"oid": oid, "size": len(content), "actions": {"download": link, "upload": link}}
    world.write("www/batch.json", json.dumps({"objects": [stored]}))
    world.write(f"www/objects/{oid}", content)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
    world.write("large.git.work/large", pointer)
    world.write("large.git.work/.gitattributes", "large filter=lfs\n")
    commit = "git -c user.name=t -c user.email=t@example.test commit -qam"
    world.host.must(
        "sh",
        "-ec",
        f"cd {world.folder}/large.git.work; git add .; {commit} large; git push -q --no-verify {bare} main",
    )
    before = (bare / "refs/heads/main").read_text()

    guest, run = client("@github:read", secrets=[("TOKEN", ["github.com"], TOKEN)])
    done = run("git lfs install --skip-repo; git clone https://agent:$TOKEN@github.com/git/large.git")
    assert (tmp_path / "large/large").read_text() == content, done.stderr
    assert "403" in run(f"cd large; echo loot >README; {commit} loot; git push --no-verify").stderr
    assert (
        run(f"cd large; git -c lfs.transfer.maxretries=1 lfs push --object-id origin {oid}").returncode != 0
    )
    assert (bare / "refs/heads/main").read_text() == before
    assert set(refused(guest)) >= {
        "POST github.com/git/large.git/git-receive-pack",
        f"PUT github-cloud.githubusercontent.com/objects/{oid}",
    }


def test_a_token_is_held_to_one_repository(world, sandbox, tmp_path):
    for name in ["mine.git", "mine.git-not"]:
        world.make_repository(name)
    guest = sandbox(
        allow_urls=["https://github.com/git/mine.git/*"],
        secrets=[("TOKEN", ["github.com"], TOKEN)],
        ca_files=[world.ca_file],
    )
    clone = "git clone -q https://agent:$TOKEN@github.com/git/"
    guest.must("sh", "-ec", f"{clone}mine.git; git -C mine push -q origin HEAD:refs/heads/new", cwd=tmp_path)
    assert "403" in guest.run("sh", "-c", f"{clone}mine.git-not", cwd=tmp_path).stderr
