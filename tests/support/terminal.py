"""A terminal to run `mayfly` on."""

import fcntl
import os
import pty
import struct
import termios


class Terminal:
    def __init__(self, rows, columns):
        self.master, self.device = pty.openpty()
        self.seen = bytearray()
        self.resize(rows, columns)

    def start(self, mayfly, *words):
        """With this as its controlling terminal and its standard streams."""
        mayfly.wrapper = ["setsid", "--ctty"]
        return mayfly.start(*words, stdin=self.device, stdout=self.device, stderr=self.device)

    def modes(self):
        return termios.tcgetattr(self.device)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        while text not in self.seen:
            self.seen.extend(os.read(self.master, 4096))
