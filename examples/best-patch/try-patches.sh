#!/bin/sh
# Prepares a Python project once, and tries each patch against its tests in a fork of that sandbox.
# Only the changes of the first fork that passes come back. The status is 1 if none does.
#
#   MAYFLY_POOL=SOCKET ./try-patches.sh project patches/*
set -eu

project=$1
shift
base=$(mayfly create -v "$project:/work:rw" -w /work -e PYTHONDONTWRITEBYTECODE=1 --timeout 15m)
copies=
# shellcheck disable=SC2086  # one word for each id
trap 'mayfly rm --abandon $base $copies 2>/dev/null' EXIT
trap 'exit 143' INT TERM

# A real project would install its dependencies here, with --allow-host @pypi:read above.
mayfly exec "$base" -- python3 -m venv --without-pip /venv
mayfly exec "$base" -- /venv/bin/python -c 'import unittest'

copies=$(mayfly fork -n $# "$base")
winner=
for copy in $copies; do
  if mayfly exec -i "$copy" -- sh -c 'git apply && /venv/bin/python -m unittest' <"$1" 2>/dev/null; then
    echo "passed $1"
    winner=${winner:-$copy}
  else
    echo "failed $1"
  fi
  shift
done

[ -n "$winner" ] && mayfly sync "$winner"
