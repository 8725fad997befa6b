# shellcheck shell=bash disable=SC2154
# The builds with sanitizers, for scripts/sanitize and scripts/fuzz. Source common.sh first.

export ASAN_SYMBOLIZER_PATH=/usr/bin/llvm-symbolizer
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=halt_on_error=1:external_symbolizer_path=$ASAN_SYMBOLIZER_PATH

# In a build folder. The result lies outside the checkout, so that ccache sees the same bytes in every one.
precompile_headers() {
  local header=$checkout/scripts/lib/precompiled.h flags entry
  flags=$(ninja -t commands lib/base/libbase.a.p/fd.cpp.o | tr -d "'" |
    sed 's/^ccache [^ ]* //; s/ -include-pch [^ ]*//; s/ -MD .*//')
  # shellcheck disable=SC2086,SC2317
  precompile() { clang++-19 $flags -fpch-instantiate-templates -x c++-header - -o "$1/pch" <"$header"; }
  entry=$(cached pch precompile "$header" <(echo "$flags" && dpkg-query -W clang-19 '*-dev'))
  ln -sfn "$entry/pch" precompiled.pch
}

# build_sanitized asan|tsan PATTERN
# Builds the programs whose paths in the build folder match, and prints those paths.
build_sanitized() (
  folder=$checkout/build-$1
  sanitizers=address,undefined
  [ "$1" = asan ] || sanitizers=thread
  install_listed_packages "$checkout/scripts/packages"
  install_packages clang-19 libclang-rt-19-dev lld llvm
  export CCACHE_BASEDIR=$checkout CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1
  mkdir -p "$folder"
  cd "$folder" || exit
  exec 9>lock
  flock 9
  {
    [ -f build.ninja ] ||
      CXX='ccache clang++-19' CXX_LD=lld meson setup . .. -Db_sanitize=$sanitizers -Db_lundef=false \
        -Db_staticpic=false -Doptimization=0 -Dcpp_args='-w -pthread -gline-tables-only'
    ninja build.ninja
  } >setup.log || die "cannot set up $folder: see setup.log there"
  precompile_headers
  mapfile -t programs < <(ninja -t targets rule cpp_LINKER | grep -E "$2")
  ninja -k 0 -j "${MAYFLY_JOBS:-$(nproc)}" --quiet "${programs[@]}" >&2 || exit
  printf '%s\n' "${programs[@]/#/$folder/}"
)
