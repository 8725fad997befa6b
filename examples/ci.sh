#!/bin/sh
# Tests an untrusted checkout in one sandbox, step by step, and exits with the tests' status.
# The checkout stays as it was. Only the tests' output comes out, as REPORT.
#
#   MAYFLY_POOL=SOCKET examples/ci.sh CHECKOUT REPORT
set -eu

id=$(mayfly create -v "$1:/src:rw" --discard -w /src --timeout 15m)
trap 'mayfly rm "$id"' EXIT
trap 'exit 143' INT TERM

mayfly exec "$id" -- python3 -m compileall -q .
status=0
mayfly exec --timeout 10m "$id" -- sh -c 'python3 -m unittest >/tmp/report 2>&1' || status=$?
mayfly cp "$id:/tmp/report" "$2"
exit "$status"
