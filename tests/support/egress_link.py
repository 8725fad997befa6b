"""Stands in for a VM: gives this network namespace an eth0 and carries its frames to the proxy's tap.

Run with the tap's descriptor as the argument. It ends when its standard input does.
"""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_VNET_HEADER = 0x0002 | 0x1000 | 0x4000
CHECKSUM_AND_TSO4 = 0x01 | 0x02

theirs = int(sys.argv[1])
ours = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
fcntl.ioctl(ours, TUNSETIFF, struct.pack("16sH22x", b"eth0", TAP_WITH_VNET_HEADER))
for tap in (ours, theirs):
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO4)
setup = "link set lo up\naddr add 192.0.0.2/30 dev eth0\nlink set eth0 up\nroute add default via 192.0.0.1\n"
subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
print("ready", flush=True)

while 0 not in (readable := select.select([0, ours, theirs], [], [])[0]):
    for source in readable:
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(ours + theirs - source, os.read(source, 1 << 17))
