"""Runs cells of Python one after another, in one namespace. It needs Python 3.7 and its standard library.

Standard input is a socket to the agent. For each cell the agent sends the sandbox's variables that have
changed and then the cell's own, with four pipes: the code, stdout, stderr and the results. The answer is one
byte, the cell's status. Numbers and strings are encoded as in lib/base/wire.h.
"""

from __future__ import annotations

import array
import ast
import base64
import builtins
import contextlib
import io
import json
import linecache
import os
import re
import signal
import socket
import struct
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

DISPLAY, VALUE, EXCEPTION = range(3)
MAX_RESULT = 15 << 20
FIGURE_BACKEND = "mayfly_figures"
# IPython's names for the methods with which an object shows itself.
FORMS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}


def sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def as_bytes(value: object) -> bytes:
    if isinstance(value, bytes):
        return base64.b64encode(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text.encode("utf-8", "backslashreplace")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def call_form(value: object, method: str) -> Any:
    """None if the value's type lacks the method, or it fails. A method may return its data with metadata."""
    if not hasattr(type(value), method):
        return None
    try:
        data = getattr(value, method)()
    except Exception:
        return None
    return data[0] if isinstance(data, tuple) else data


def is_figure(value: object) -> bool:
    figures = sys.modules.get("matplotlib.figure")
    return figures is not None and isinstance(value, figures.Figure)


def forms_of(value: Any) -> dict[str, object]:
    forms: dict[str, object] = {"text/plain": repr(value)}
    forms.update((kind, call_form(value, method)) for kind, method in FORMS.items())
    bundle = call_form(value, "_repr_mimebundle_")
    forms.update(bundle if isinstance(bundle, dict) else {})
    if is_figure(value):
        image = io.BytesIO()
        value.savefig(image, format="png", bbox_inches="tight")
        forms["image/png"] = image.getvalue()
    return {kind: data for kind, data in forms.items() if data is not None}


class FigureHook:
    """Makes `pyplot.show()` show figures as results, without importing matplotlib before the user does."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def find_spec(self, name: str, *_: object) -> None:
        if name != "matplotlib.pyplot" or FIGURE_BACKEND in sys.modules:
            return
        backend = sys.modules[FIGURE_BACKEND] = types.ModuleType(FIGURE_BACKEND)
        canvas = __import__("matplotlib.backends.backend_agg", fromlist=["*"]).FigureCanvasAgg
        vars(backend).update(FigureCanvas=canvas, show=lambda *_, **__: self.kernel.show_figures())
        sys.modules["matplotlib"].rcParams["backend"] = f"module://{FIGURE_BACKEND}"


class Kernel:
    def __init__(self) -> None:
        self.main = types.ModuleType("__main__")
        self.count = 0
        self.results: int | None = None
        self.interruptible = False
        self.loop: Any = None

    def interrupt(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def send(self, kind: int, forms: dict[str, object]) -> None:
        """An interrupt waits until the whole result is written, since half of one would garble the rest."""
        parts: list[bytes] = []
        for name, value in forms.items():
            part = sized(as_bytes(name)) + sized(as_bytes(value))
            if sum(map(len, parts)) + len(part) <= MAX_RESULT:
                parts.append(part)
            else:
                print(f"mayfly: a result's {name} is left out: it is over 15 MiB", file=sys.stderr)
        flush_output()
        message = memoryview(sized(struct.pack("<QQ", kind, len(parts)) + b"".join(parts)))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        with contextlib.suppress(OSError):
            while message and self.results is not None:
                message = message[os.write(self.results, message) :]
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def show(self, kind: int, value: object) -> None:
        self.send(kind, forms_of(value))
        if is_figure(value) and "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)

    def display(self, *values: object) -> None:
        for value in values:
            self.show(DISPLAY, value)

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        try:
            self.display(*[pyplot.figure(number) for number in pyplot.get_fignums()])
        finally:
            pyplot.close("all")

    def evaluate(self, tree: Any, name: str, mode: str) -> object:
        flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
        code = compile(tree, name, mode, flags, dont_inherit=True)
        value = eval(code, vars(self.main))
        is_coroutine = 0x80
        if not code.co_flags & is_coroutine:
            return value
        self.loop = self.loop or __import__("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def execute(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = parse(source, name)
        last = tree.body[-1] if tree.body else None
        has_value = isinstance(last, ast.Expr) and not source.rstrip().endswith(";")
        if has_value:
            tree.body.pop()
        self.evaluate(tree, name, "exec")
        if has_value and isinstance(last, ast.Expr):
            value = self.evaluate(ast.Expression(last.value), name, "eval")
            if value is not None:
                vars(builtins)["_"] = value
                self.show(VALUE, value)
        self.show_figures()

    def report(self, error: BaseException) -> int:
        """Returns the cell's status."""
        if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
            return int(error.code or 0) % 256
        described = traceback.TracebackException.from_exception(error)
        names = [frame.filename for frame in described.stack]
        first = next((at for at, name in enumerate(names) if name.startswith("<cell ")), len(names))
        described.stack[:] = [frame for frame in described.stack[first:] if frame.name != "interrupt"]
        text = "".join(described.format())
        self.send(EXCEPTION, {"name": type(error).__name__, "value": str(described), "traceback": text})
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1

    def run_cell(self, code: int) -> int:
        with open(code, "rb") as pipe:
            source = pipe.read()
        try:
            try:
                self.interruptible = True
                self.execute(source.decode("utf-8-sig"))
            finally:
                self.interruptible = False
        except BaseException as error:
            return self.report(error)
        return 0


def parse(source: str, name: str) -> ast.Module:
    """As in a notebook, a line may also be `!COMMAND` or `%pip ...`. `%matplotlib` has nothing to do."""
    try:
        return ast.parse(source, name)
    except SyntaxError:
        source = re.sub(r"(?m)^([ \t]*)%matplotlib\b.*", r"\1pass", source)
        shell = r"(?m)^([ \t]*)(?:!(?!=)|%(?=pip\b))(.*?)\r?$"
        source = re.sub(shell, lambda line: f"{line[1]}__import__('os').system({line[2]!r}); pass", source)
    return ast.parse(source, name)


def read_variables(stream: io.BytesIO) -> dict[bytes, bytes]:
    (count,) = struct.unpack("<Q", stream.read(8))
    entries = [stream.read(*struct.unpack("<Q", stream.read(8))).partition(b"=") for _ in range(count)]
    return {name: value for name, _, value in entries}


def reseed() -> None:
    """A copy of a sandbox must not draw the same numbers as its siblings."""
    for name in ("random", "numpy.random"):
        with contextlib.suppress(Exception):
            sys.modules[name].seed()


@contextlib.contextmanager
def variables_set(variables: dict[bytes, bytes]) -> Iterator[None]:
    before = {name: os.environb.get(name) for name in variables}
    os.environb.update(variables)
    yield
    for name, old in before.items():
        os.environb.pop(name, None)
        if old is not None:
            os.environb[name] = old


def serve() -> None:
    agent = socket.socket(fileno=os.dup(0))
    agent.setblocking(True)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    kernel = Kernel()
    pid = os.getpid()
    host_name = socket.gethostname()
    signal.signal(signal.SIGINT, kernel.interrupt)
    vars(builtins)["display"] = kernel.display
    sys.meta_path.insert(0, FigureHook(kernel))
    # pickle, and so multiprocessing, looks for a cell's functions in __main__.
    sys.modules["mayfly_kernel"], sys.modules["__main__"] = sys.modules["__main__"], kernel.main
    while True:
        size, passed, _, _ = agent.recvmsg(8, socket.CMSG_SPACE(16), socket.MSG_CMSG_CLOEXEC)
        variables = io.BytesIO(agent.recv(struct.unpack("<Q", size)[0], socket.MSG_WAITALL))
        os.environb.update(read_variables(variables))
        if socket.gethostname() != host_name:
            host_name = socket.gethostname()
            reseed()
        code, output, errors, kernel.results = array.array("i", passed[0][2])
        for pipe, place in ((output, 1), (errors, 2)):
            os.dup2(pipe, place)
            os.close(pipe)
        with variables_set(read_variables(variables)):
            status = kernel.run_cell(code)
        flush_output()
        if os.getpid() != pid:
            os._exit(status)
        results, kernel.results = kernel.results, None
        os.close(results)
        agent.sendall(bytes([status]))


serve()
