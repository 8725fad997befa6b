#!/bin/sh
# Prepares a Python project once, and tries each patch against its tests in a fork of that sandbox.
# Only the changes of the first fork that passes come back. The status is 1 if none does.
# It prints one JSON table, with a row for each patch, in their order.
#
#   ./try-patches.sh project patches/*
set -eu

project=$1
shift
base=$(mayfly create -v "$project:/work:rw" -w /work -e PYTHONDONTWRITEBYTECODE=1 --timeout 15m)
copies=
# shellcheck disable=SC2086  # one word for each id
remove_all() { mayfly rm --abandon $base $copies 2>/dev/null; }
trap remove_all EXIT
trap 'exit 143' INT TERM

# A real project would install its dependencies here, with --allow-host @pypi:read above.
mayfly exec "$base" -- python3 -m venv --without-pip /venv
mayfly exec "$base" -- /venv/bin/python -c 'import unittest'

copies=$(mayfly fork -n $# --name "patch-$base" --label "batch=$base" "$base")
winner=
for copy in $copies; do
  if mayfly exec -i "$copy" -- sh -c 'git apply && /venv/bin/python -m unittest' <"$1" 2>/dev/null; then
    winner=${winner:-$copy}
  fi
  # The losers' changes are dropped, so this puts their files in the log, for `mayfly stats`.
  mayfly diff --stat "$copy" >/dev/null
  shift
done

[ -z "$winner" ] || mayfly sync "$winner"
trap - EXIT
remove_all || true
mayfly log --list --label "batch=$base" --json
[ -n "$winner" ]
