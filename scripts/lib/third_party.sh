# shellcheck shell=bash
# Lists others' work in a package, with its licences and sources. Source common.sh first.

# Reads "PACKAGE SOURCE VERSION" lines and writes a table.
source_table() {
  printf '\n| Debian package | Source |\n| --- | --- |\n'
  awk '{ printf "| %s | https://snapshot.debian.org/package/%s/%s/ |\n", $1, $2, $3 }'
}

# write_third_party FOLDER SCRATCH
# shellcheck disable=SC2154,SC2016  # common.sh sets $checkout
write_third_party() {
  local folder=$1 scratch=$2 kernel emulator image root linked package linux=linux
  local format='${Package} ${source:Package} ${source:Version}\n'
  [ "$(debian_release)" != 12 ] || linux="linux-6.12"
  kernel=$("$checkout/guest-kernel-config/build")
  emulator=$("$checkout/emulator/build")
  mapfile -t linked < <(listed_packages "$checkout/scripts/packages" | grep -e '-dev$' |
    grep -vx doctest-dev)
  linked+=(libc6-dev "libstdc++-$(g++ -dumpversion)-dev")

  mkdir -p "$folder/licences"
  for package in "${linked[@]}" busybox-static; do
    cp -L "/usr/share/doc/$package/copyright" "$folder/licences/$package"
  done
  cp -RL /usr/share/common-licenses "$folder/licences/common-licenses"
  cp "$kernel/config" "$folder/guest-kernel.config"
  cat "$checkout"/guest-kernel-config/*.patch >"$folder/guest-kernel.patch"

  {
    cat <<'END'
# Others' work in this package

Mayfly is under the Apache License 2.0 (`LICENSE`). All that follows is Debian's. Only the guest's kernel has a
change to its source.

## Libraries in the programs

`licences/` has the terms of each. Most are linked statically; to use another version of one, install it and
build Mayfly from its source with `scripts/setup`.
END
    dpkg-query -W -f "$format" "${linked[@]}" | source_table
    cat <<'END'

## Kernels

The guest's kernel is Linux, built with `guest-kernel.patch` and `guest-kernel.config`. The emulated host has Debian's
build of Linux, and BusyBox. All are under the GPL, version 2 (`licences/common-licenses/GPL-2`).
END
    {
      echo "linux-source-6.12 $linux $(cat "$kernel/version")"
      echo "linux-image-$(cut -d' ' -f1 "$emulator/version")-unsigned $linux" \
        "$(grep -aoE -m1 'Debian 6\.[^ ]+' "$emulator/vmlinuz" | cut -d' ' -f2)"
      dpkg-query -W -f "$format" busybox-static
    } | source_table
    for image in default dev; do
      root=$("$checkout/rootfs/$image/build")
      tar -xf "$root/root.tar" -C "$scratch" --no-same-owner ./var/lib/dpkg/status
      printf '\n## The %s image\n\n' "$image"
      echo "Each package's terms are in the image: \`mayfly run --image $image -- cat /usr/share/doc/PACKAGE/copyright\`."
      dpkg-query --admindir="$scratch/var/lib/dpkg" -W -f "$format" | source_table
    done
  } >"$folder/THIRD-PARTY.md"
}
