"""The programs under measurement, each set up to run the same kernel and image."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

Command = list[str]

# Every VMM boots with these.
KERNEL_ARGUMENTS = "console=ttyS0 quiet loglevel=3 reboot=t panic=-1 pci=off no_timer_check tsc=reliable"
HOST_ADDRESS = "192.0.2.1"
MEMORY_MIB = 256
TRANSFER_MIB = 200

# The guest of the bare VMMs. Its first argument picks the job.
INIT = f"""#!/busybox sh
b=/busybox
[ "$1" = exit ] && exec $b reboot -f
$b mount -t devtmpfs dev /dev
$b mount -t proc proc /proc
timed() {{
  read -r t0 _ </proc/uptime; "$@" >/dev/null 2>&1; status=$?; read -r t1 _ </proc/uptime
  echo "took $t0 $t1 $status"
}}
fetch() {{ $b nc {HOST_ADDRESS} 5001 -e $b dd of=/dev/null bs=1M; }}
case $1 in
echo) echo hi ;;
rest) echo up; $b sleep 1000 ;;
python) $b mount -t erofs -r /dev/vda /image; $b chroot /image /usr/bin/python3 -c 'print(42)' ;;
block) timed $b dd if=/dev/vda bs=1M count={TRANSFER_MIB} iflag=direct ;;
net) $b ifconfig eth0 192.0.2.2 netmask 255.255.255.0; timed fetch ;;
job)
  $b ifconfig eth0 192.0.2.2 netmask 255.255.255.0
  $b mount -t erofs -r /dev/vda /image; $b mount -t ext4 /dev/vdb /image/mnt; $b mount -t tmpfs tmp /image/tmp
  $b mount -o bind /dev /image/dev; $b mount -o bind /proc /image/proc
  $b chroot /image /bin/sh /mnt/job ;;
esac
exec $b reboot -f
"""


@dataclass
class Rig:
    prefix: Path
    folder: Path

    def __post_init__(self) -> None:
        # Copies, so that no one pays for an emulated host's slow shared folders.
        self.installed, self.prefix = self.prefix, self.folder / "prefix"
        shutil.copytree(self.installed, self.prefix, ignore=shutil.ignore_patterns("emulator"))
        self.kernel = self.prefix / "lib/mayfly/vmlinux"
        self.disk = self.prefix / "lib/mayfly/default-image/disk.erofs"
        self.initrd = self.folder / "initrd"
        self.root = self.folder / "root"
        self.pool_socket = self.folder / "pool.sock"
        os.environ.pop("MAYFLY_POOL", None)
        os.environ |= {"MAYFLY_HOME": str(self.folder / "home"), "BENCH_TOKEN": "not-a-secret"}
        self.make_initrd()
        self.root.mkdir()
        subprocess.run(["modprobe", "-a", "loop", "erofs"], check=True)
        subprocess.run(["mount", "-t", "erofs", "-o", "ro,loop", self.disk, self.root], check=True)

    def make_initrd(self) -> None:
        tree = self.folder / "tree"
        for name in ["dev", "proc", "image"]:
            (tree / name).mkdir(parents=True)
        shutil.copy("/bin/busybox", tree)
        (tree / "init").write_text(INIT)
        (tree / "init").chmod(0o755)
        with self.initrd.open("wb") as archive:
            subprocess.run(
                "find . | cpio --quiet -o -H newc", shell=True, cwd=tree, stdout=archive, check=True
            )

    def program(self, name: str) -> str:
        return str(self.prefix / "bin" / name)

    def run(self, *words: str, memory: str = f"{MEMORY_MIB}M") -> Command:
        return [self.program("mayfly"), "run", "--memory", memory, *words]

    def client(self, verb: str, *words: str) -> Command:
        return [self.program("mayfly"), verb, f"--pool={self.pool_socket}", *words]

    def vmm(self, job: str, program: str | None = None, tap: str | None = None) -> Command:
        config = {
            "boot-source": {
                "kernel_image_path": str(self.kernel),
                "initrd_path": str(self.initrd),
                "boot_args": f"{KERNEL_ARGUMENTS} -- {job}",
            },
            "machine-config": {"vcpu_count": 1, "mem_size_mib": MEMORY_MIB},
            "drives": [
                {
                    "drive_id": "image",
                    "path_on_host": str(self.disk),
                    "is_root_device": False,
                    "is_read_only": True,
                }
            ],
            "network-interfaces": [{"iface_id": "eth0", "host_dev_name": tap}] if tap else [],
        }
        path = self.folder / f"config-{job}.json"
        path.write_text(json.dumps(config))
        return [program or self.program("mayfly-vmm"), "--no-api", "--config-file", str(path)]

    def qemu(
        self, job: str, tap: str | None = None, disks: list[Path] | None = None, mib: int = MEMORY_MIB
    ) -> Command:
        """The first disk is read-only."""
        command = f"""qemu-system-x86_64 -M microvm,acpi=off -enable-kvm -cpu host -m {mib}
            -nodefaults -no-user-config -no-reboot -display none -serial stdio
            -global virtio-mmio.force-legacy=false -kernel {self.kernel} -initrd {self.initrd}""".split()
        for n, disk in enumerate(disks or [self.disk]):
            command += [
                "-drive",
                f"id=disk{n},file={disk},format=raw,if=none,readonly={'off' if n else 'on'}",
            ]
            command += ["-device", f"virtio-blk-device,drive=disk{n}"]
        if tap:
            command += f"-netdev tap,id=n,ifname={tap},script=no -device virtio-net-device,netdev=n".split()
        # QEMU puts its devices at the end of the line, so the job cannot stand behind "--".
        return [*command, "-append", f"{KERNEL_ARGUMENTS} {job}"]

    def runsc(self, *words: str) -> Command:
        state = f"--root={self.folder}/runsc"
        return [
            "runsc",
            state,
            "--network=none",
            "--ignore-cgroups",
            "do",
            f"--root={self.root}",
            "--cwd=/",
            *words,
        ]

    def bubblewrap(self, *words: str) -> Command:
        return [
            "bwrap",
            "--unshare-all",
            "--ro-bind",
            str(self.root),
            "/",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            *words,
        ]
