#!/bin/busybox sh
# shellcheck shell=sh
# The fixed parts of setting up the emulated host. Its PID 1 runs them from the initramfs.
set -e
export PATH=/bin

load_modules() {
  for module in /modules/"$1"/*; do insmod "$module"; done
}

mount_new() {
  mkdir -p "/root$2"
  mount -t "$1" -o "${3:-rw}" "$1" "/root$2"
}

# Knows nothing of the job, so the machine can be saved afterwards. The future root is /root.
boot() {
  /bin/busybox --install -s /bin
  load_modules boot
  ip link set lo up
  mount_new tmpfs / mode=755
  mount_new proc /proc
  mount_new sysfs /sys
  mount_new cgroup2 /sys/fs/cgroup
  mount_new devtmpfs /dev
  mount_new devpts /dev/pts ptmxmode=666
  mount_new tmpfs /dev/shm
  mount_new tmpfs /run mode=755,size=90%
  mount_new tmpfs /tmp size=90%
  cd /root
  mkdir -m 700 root run/mayfly
  mkdir var
  mkdir -m 1777 var/tmp
  ln -s /run var/run
  ln -s /proc/self/fd dev/fd
  ln -s fd/0 dev/stdin
  ln -s fd/1 dev/stdout
  ln -s fd/2 dev/stderr
  chmod 666 dev/kvm dev/net/tun
  hostname mayfly-emulated
}

# The addresses are those of QEMU's user-mode network.
connect() {
  load_modules network
  echo 1 >/root/proc/sys/net/ipv6/conf/eth0/disable_ipv6
  ip address add 10.0.2.15/24 dev eth0
  ip link set eth0 up
  ip route add default via 10.0.2.2
}

case $1 in
boot) boot ;;
connect) connect ;;
esac
