# shellcheck shell=bash
# Shared by the scripts: messages, the content-keyed cache and Debian packages.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export checkout
cache=${XDG_CACHE_HOME:-$HOME/.cache}/mayfly

say() { printf 'mayfly: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 125
}

# cached NAME BUILDER INPUT...
# Prints the folder that BUILDER filled for these input files, running it first if need be.
# BUILDER gets an empty output folder and an empty scratch folder. Its output goes to stderr.
cached() {
  local name=$1 builder=$2 entry
  shift 2
  entry=$cache/$name-$(cat "$@" | sha256sum | cut -c1-16)
  if [ ! -d "$entry" ]; then
    mkdir -p "$cache"
    (
      flock 9
      [ ! -d "$entry" ] || exit 0
      work=$cache/$name.work
      rm -rf "$work"
      mkdir -p "$work/out" "$work/scratch"
      trap 'rm -rf "$work"' EXIT
      "$builder" "$work/out" "$work/scratch"
      mv "$work/out" "$entry"
    ) 9>"$cache/$name.lock" >&2 </dev/null
  fi
  printf '%s\n' "$entry"
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "run this as root, then try again: $*"
  fi
}

# Prints 12 or 13 on those releases of Debian for x86-64. Anywhere else it says how to build, and fails.
debian_release() {
  local version
  version=$(cat /etc/debian_version 2>/dev/null || true)
  [ "$(uname -m)" = x86_64 ] || die "Mayfly builds and runs only on x86-64"
  [[ $version =~ ^(12|13)\. ]] || die "set-up needs Debian 12 or 13; here, build the packages in a container and" \
    "install one from build/packages: podman run --rm -v $(printf %q "$checkout"):/src:z" \
    "docker.io/library/debian:12 /src/scripts/package"
  echo "${BASH_REMATCH[1]}"
}

# Fetches the package lists if this machine has none, or none that know PACKAGE.
know_package() {
  apt-cache policy "$1" 2>/dev/null | grep -q '^ *[0-9]\+ \+[a-z+]\+:' || as_root apt-get update -qq >&2
}

# Unpacks a Debian package into a folder without installing it.
unpack_package() {
  local package=$1 folder=$2
  know_package "$package"
  mkdir -p "$folder"
  (
    cd "$folder" || exit
    fetch=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$package")
    "${fetch[@]}" || { as_root apt-get update -qq && "${fetch[@]}"; }
    dpkg-deb -f ./*.deb Version >version
    dpkg-deb -x ./*.deb .
    rm ./*.deb
  )
}

install_packages() {
  local missing=() package installed
  debian_release >/dev/null
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package in "$@"; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  as_root apt-get update -qq >&2 </dev/null
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# Prints the packages named in files, one a line. # starts a comment, and 12:NAME is only for Debian 12.
listed_packages() {
  local release
  release=$(debian_release) || exit
  sed 's/#.*//' "$@" | tr -s ' ' '\n' | sed -E "s/^$release://; /^([0-9]+:|\$)/d"
}

install_listed_packages() {
  local names packages
  names=$(listed_packages "$@") || exit
  mapfile -t packages <<<"$names"
  install_packages "${packages[@]}"
}

# A KVM with no hardware behind it opens, but cannot run Linux.
has_hardware_kvm() { grep -qwE 'vmx|svm' /proc/cpuinfo && [ -c /dev/kvm ]; }

kvm_is_usable() { has_hardware_kvm && [ -r /dev/kvm ] && [ -w /dev/kvm ]; }
