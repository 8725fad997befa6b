"""Copies of a pool's sandboxes, and the store that they come from."""

from support.pool import Sandbox


def fork(parent, **fields):
    return [Sandbox(parent.pool, copy) for copy in parent("POST", "/fork", fields, 201)["sandboxes"]]


def save(box, **fields):
    return box("POST", "/checkpoints", fields, 201)


def say(box, script):
    """The output of a script that must succeed."""
    done = box.sh(script)
    assert done["exit_code"] == 0, done
    return done["stdout"].strip()


def detach(box, *command):
    return box("POST", "/exec", {"command": list(command), "detach": True}, 201)["command_id"]


def store(mayfly):
    return mayfly.home / "checkpoints"


def entries(mayfly):
    return sorted(path.name for path in store(mayfly).iterdir())


def files_holding(folder, *texts):
    """The files beneath the folder in which any of these bytes stand. Images are left out, for their size."""
    files = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}.values()
    contents = (
        (path, path.read_bytes()) for path in files if not path.name.startswith(("image-", "template-"))
    )
    return [path for path, content in contents if any(text in content for text in texts)]
