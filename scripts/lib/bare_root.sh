# shellcheck shell=bash disable=SC2154
# Runs commands in a Debian root that has nothing but the base system. Source common.sh first, and set $root.

# make_root SUITE [MMDEBSTRAP OPTION...]
make_root() {
  [ ! -d "$root" ] || return 0
  say "making a bare root of Debian $1"
  install_packages mmdebstrap
  as_root rm -rf "$root.new"
  mkdir -p "${root%/*}"
  as_root mmdebstrap --quiet --variant=minbase "${@:2}" "$1" "$root.new"
  as_root mv "$root.new" "$root"
}

# The root is a mount of its own, since a process in a plain chroot may make no user namespace.
inside() {
  # shellcheck disable=SC2016
  as_root unshare --mount --pid --fork sh -ec 'mount --bind "$0" "$0" && cd "$0"
    mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc
    pivot_root . mnt && umount --lazy /mnt && cd /root && "$@"' "$root" \
    env -i PATH=/usr/sbin:/usr/bin HOME=/root "MAYFLY_JOBS=${MAYFLY_JOBS:-}" "$@" </dev/null
}

# unpack_into FOLDER TAR_OPTION...: unpacks standard input there.
unpack_into() {
  as_root mkdir -p "$root$1"
  as_root tar -x -C "$root$1" "${@:2}"
}

# Copies the checkout to /src, and keeps what was built there before.
copy_source() {
  as_root find "$root/src" -mindepth 1 -maxdepth 1 ! -name build ! -name .local -exec rm -r {} + 2>/dev/null || true
  git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -c -C "$checkout" --null --files-from - | unpack_into /src --no-same-owner
}
