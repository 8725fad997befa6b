# Runs a pull request's tests in a sandbox that can reach only PyPI, and keeps the log of what crossed.
# Copy it to .github/workflows/, and set the repository variables MAYFLY_DEB_URL and MAYFLY_DEB_SHA256 to
# where you keep the package that scripts/package built, and to its checksum.
name: Sandboxed tests

on: pull_request

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - name: Install Mayfly
        env:
          URL: ${{ vars.MAYFLY_DEB_URL }}
          SHA256: ${{ vars.MAYFLY_DEB_SHA256 }}
        run: |
          curl --fail --location --output "$RUNNER_TEMP/mayfly.deb" "$URL"
          echo "$SHA256  $RUNNER_TEMP/mayfly.deb" | sha256sum --check
          sudo apt-get update
          sudo apt-get install --yes "$RUNNER_TEMP/mayfly.deb"
          sudo mayfly doctor

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Test
        run: |
          sudo mayfly run -v .:/work:rw --discard -w /work --allow-host @pypi --timeout 15m \
            --log "$RUNNER_TEMP/boundary.jsonl" -- sh -c 'pip install . pytest && pytest'

      - name: Show what crossed the boundary
        if: ${{ !cancelled() }}
        run: sudo mayfly log "$RUNNER_TEMP/boundary.jsonl"
