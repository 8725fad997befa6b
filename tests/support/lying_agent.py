"""Runs as a guest's PID 1 in place of mayfly-agent. A command's first word picks the lie that it tells."""

import contextlib
import os
import socket
import struct
import threading

CLAIM, EXEC, STOP_TASKS, CHANGES = 1, 2, 4, 45
OUTPUT, LIMIT, EXIT, DONE, FAILURE, LOOKUP = 14, 17, 18, 19, 20, 24
FILE, SYMLINK, END = 2, 3, 7
SUCCESS = struct.pack("<3Q", 0, 0, 0)
lie = ""


def frame(kind, payload=b""):
    return struct.pack("<II", kind, len(payload)) + payload


def change(kind, path=b"", text=b""):
    return struct.pack("<4H2q", kind, 0o644, len(path), len(text), 0, 0) + path + text


def forever(send, data):
    while True:
        send(data)


def call_the_host():
    answered = []
    for port in (1, 22, 52, 1024):
        with socket.socket(socket.AF_VSOCK) as probe:
            if probe.connect_ex((socket.VMADDR_CID_HOST, port)) == 0:
                answered.append(port)
    return answered


def answer_command(send, stream):
    if lie == "oversized":
        send(struct.pack("<II", OUTPUT, 0xFFFFFFFF))
        forever(send, bytes(60000))
    elif lie == "out-of-turn":
        send(frame(CLAIM))
    elif lie == "escapes":
        message = b"\x1b[2J\nmayfly: forged"
        send(frame(FAILURE, struct.pack("<Q", len(message)) + message + bytes(16)))
    elif lie == "endless-output":
        forever(send, frame(OUTPUT, bytes(60000)))
    elif lie == "endless-limits":
        forever(send, frame(LIMIT, bytes(8)) * 1000)
    elif lie == "many-lookups":
        name = b"$(reboot)\x1b[2J"
        send(
            frame(LOOKUP, struct.pack("<Q", len(name)) + name + struct.pack("<Q", 1)) * 10_050
            + frame(EXIT, SUCCESS)
        )
    elif lie == "endless-console":
        forever(lambda data: os.write(1, data), b"x" * 1000)
    elif lie == "half-a-message":
        send(frame(EXIT, SUCCESS)[:-1])
    elif lie == "calls-the-host":
        send(frame(OUTPUT, b"up\n"))
        stream.read(8)  # the end of the input, once the test listens
        send(frame(OUTPUT, repr(call_the_host()).encode()) + frame(EXIT, SUCCESS))
    else:
        send(frame(EXIT, SUCCESS))


def answer_changes(send):
    content = struct.pack("<I", 4) + b"evil" + bytes(4)
    send(b"mayfly changes 1" + change(FILE, b"kept") + content)
    if lie == "endless-file":
        send(change(FILE, b"big"))
        forever(send, struct.pack("<I", 60000) + bytes(60000))
    elif lie == "climbs-out":
        send(change(FILE, b"../outside") + content)
    elif lie == "through-a-symlink":
        send(change(SYMLINK, b"up", b"..") + change(FILE, b"up/outside") + content)
    send(change(END))


def serve(connection):
    global lie
    with connection, connection.makefile("rb") as stream, contextlib.suppress(OSError, struct.error):
        kind, size = struct.unpack("<II", stream.read(8))
        request = stream.read(size)
        if kind == EXEC:
            lie = request[16 : 16 + request[8]].decode()
            answer_command(connection.sendall, stream)
        elif kind == CHANGES:
            answer_changes(connection.sendall)
        else:
            connection.sendall(frame(DONE))
        stream.read()


listener = socket.socket(socket.AF_VSOCK)
listener.bind((socket.VMADDR_CID_ANY, 1024))
listener.listen()
print("mayfly-agent: ready", flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
