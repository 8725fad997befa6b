# Builds the packages for a tag such as v0.3.0, runs a task from each, and attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      # The oldest Debian that builds Mayfly, so that the programs need the oldest glibc.
      image: debian:12
      # The image's build mounts filesystems, and the check starts VMs.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check the tag against the version
        run: |
          grep -qF " version: '${GITHUB_REF_NAME#v}'," meson.build ||
            { echo "meson.build has another version than $GITHUB_REF_NAME" && exit 1; }

      - name: Build the packages, and run a task from each
        run: scripts/check-packages build/packages

      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: build/packages
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum mayfly* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes mayfly* SHA256SUMS
