"""The ways in which one tenant can take all that it may of what tenants share."""

import contextlib
import json
import random

from support.gateway import read_answer
from support.images import file, tar
from support.pool import sh

MIB = 1 << 20


def until_refused(attempt, most=1000):
    """Calls attempt(n) until it gives an answer of 429, and returns that answer's error."""
    for number in range(most):
        answer = attempt(number)
        if answer.status == 429:
            refusal = answer.read()
            assert refusal["code"] == "full"
            return refusal["error"]
        assert answer.status < 300, answer.read()
    raise AssertionError("it was never refused")


@contextlib.contextmanager
def unfinished(client, method, targets, body):
    """Sends each target all of the body but its last byte. Gives the connections."""
    connections = []
    try:
        for target in targets:
            connections.append(client.send(method, target, length=len(body)))
            with contextlib.suppress(OSError):
                connections[-1].sendall(body[:-1])
        yield connections
    finally:
        for connection in connections:
            connection.close()


def finish(connections, body):
    """Sends the last bytes. Returns the errors of the requests that were refused as `full`."""
    errors = []
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.sendall(body[-1:])
        with contextlib.suppress(OSError):
            answer = read_answer(connection)
            if answer.status == 429:
                errors.append(json.loads(answer.body)["error"])
    return errors


def take_streams(box, stack):
    """Holds the sandbox with connections until no more are taken."""

    def hold(_):
        answer = box.pool.open("POST", box.target + "/exec", sh("sleep 1000", stream=True))
        stack.callback(answer.close)
        return answer

    return until_refused(hold)


def take_log(box):
    def run(_):
        answer = box.pool.open("POST", box.target + "/exec", {"command": ["true", *["a" * 100_000] * 10]})
        if answer.status != 429:
            answer.read()
        return answer

    return until_refused(run)


def take_checkpoints(box):
    def save(number):
        box.sh(f"head -c 1M /dev/urandom >noise{number}")
        return box.pool.open("POST", box.target + "/checkpoints", {})

    return until_refused(save)


def build(client, name, size):
    """Builds an image of one file, which is the same for the same name. Returns the build's events."""
    context = name.encode().hex().ljust(64, "0")
    client("PUT", f"/v1/contexts/{context}", tar(file("data", random.Random(name).randbytes(size))), 204)
    asked = {
        "name": name,
        "dockerfile": "FROM scratch\nCOPY --from=files . /",
        "contexts": {"files": context},
    }
    return client("POST", "/v1/builds", asked)
