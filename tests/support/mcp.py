"""`mayfly mcp`, spoken to in plain JSON-RPC."""

import itertools
import json
import subprocess


class Server:
    def __init__(self, mayfly, *flags):
        self.process = mayfly.start("mcp", *flags, stdin=subprocess.PIPE, text=True)
        self.ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def write(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def request(self, method, **params):
        id = next(self.ids)
        self.send({"id": id, "method": method, "params": params})
        return id

    def result(self, id):
        answer = self.read()
        assert (answer["jsonrpc"], answer["id"]) == ("2.0", id)
        return answer["result"]

    def ask(self, method, **params):
        return self.result(self.request(method, **params))

    def begin(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def call(self, tool, **arguments):
        return self.result(self.begin(tool, **arguments))


def texts(result):
    return [part["text"] for part in result["content"]]
