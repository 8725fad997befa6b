# shellcheck shell=bash
# Turns one of Debian's stock kernels into the boot files of an emulated host. It needs scripts/lib/common.sh.

PATH=$PATH:/usr/sbin:/sbin

newest_kernel_package() {
  apt-cache pkgnames "linux-image-$1." | grep -E '(-|deb)[0-9]+-amd64-unsigned$' | sort -V | tail -n 1
}

# unpack_kernel SERIES TREE
unpack_kernel() {
  local series=$1 tree=$2 package
  say "fetching Linux $series for an emulated host"
  package=$(newest_kernel_package "$series") || {
    as_root apt-get update -qq
    package=$(newest_kernel_package "$series") ||
      die "apt knows no Linux $series image: on Debian 12, enable bookworm-security"
  }
  unpack_package "$package" "$tree"
  [ -d "$tree/lib" ] || ln -s usr/lib "$tree/lib"
}

# stage_modules TREE RELEASE FOLDER MODULE...
# Unpacks modules and what they need, numbered in loading order. Emulated, checking a module's
# signature and BTF takes longer than loading it; objcopy drops both.
stage_modules() {
  local tree=$1 release=$2 folder=$3 number=100 files file staged
  shift 3
  mkdir -p "$folder"
  files=$(modprobe -C /dev/null -d "$tree" -S "$release" --show-depends -a "$@" |
    sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++')
  while read -r file; do
    staged=$folder/$((number++))-$(basename "$file" .xz)
    xz -dcf "$file" >"$staged"
    objcopy --remove-section=.BTF "$staged"
  done <<<"$files"
}

# pack_initramfs FOLDER: adds busybox, and prints the archive.
pack_initramfs() {
  install -D /bin/busybox "$1/bin/busybox"
  (cd "$1" && find . | cpio -o -H newc -R 0:0 --quiet)
}
