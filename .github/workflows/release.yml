# For a tag such as v0.2.0, builds the archives and attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/release
      - name: Try the archive
        run: |
          tar -xzf dist/*.tar.gz -C "$RUNNER_TEMP" --strip-components 1
          "$RUNNER_TEMP/bin/orchestrate" --version | grep -F "orchestrate ${GITHUB_REF_NAME#v} ("
          "$RUNNER_TEMP/bin/orchestrate" demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." dist/*
