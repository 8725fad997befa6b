# Runs a pull request's tests in a sandbox that can only fetch from PyPI, and keeps the log of what crossed.
# Copy it to .github/workflows/, and fill in the two values below.
name: Sandboxed tests

on: pull_request

permissions:
  contents: read

# The package's address and its checksum, from a release or from scripts/package. They stand in this file
# because a pull request from a fork gets none of the repository's variables.
env:
  MAYFLY_DEB_URL: ""
  MAYFLY_DEB_SHA256: ""

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - name: Install Mayfly
        run: |
          : "${MAYFLY_DEB_URL:?fill it in at the top of the workflow}"
          : "${MAYFLY_DEB_SHA256:?fill it in at the top of the workflow}"
          curl --fail --location --output "$RUNNER_TEMP/mayfly.deb" "$MAYFLY_DEB_URL"
          echo "$MAYFLY_DEB_SHA256  $RUNNER_TEMP/mayfly.deb" | sha256sum --check
          sudo apt-get update
          sudo apt-get install --yes "$RUNNER_TEMP/mayfly.deb"
          sudo mayfly doctor

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Test
        run: |
          sudo mayfly run -v .:/work:rw --discard -w /work --allow-host @pypi:read --timeout 15m \
            --log "$RUNNER_TEMP/boundary.jsonl" -- sh -c 'pip install . pytest && pytest'

      - name: Show what crossed the boundary
        if: ${{ !cancelled() }}
        run: sudo mayfly log "$RUNNER_TEMP/boundary.jsonl"
