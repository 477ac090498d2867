name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  # For the targets that the machine which packs the release cannot link.
  build:
    strategy:
      matrix:
        include:
          - {target: aarch64-apple-darwin, runner: macos-15}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked
      - run: target/release/careen --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/release/careen

  release:
    needs: build
    # The program needs at least the glibc that it was built with, so this is the oldest supported runner.
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: prebuilt
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: command -v busybox || { sudo apt-get update && sudo apt-get install --yes busybox; }
      - name: Pack
        run: |
          cargo xtask dist \
            --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" \
            --prebuilt aarch64-apple-darwin=prebuilt/aarch64-apple-darwin/careen \
            --prebuilt aarch64-unknown-linux-gnu=prebuilt/aarch64-unknown-linux-gnu/careen
      - name: Check that the tag is the version
        run: test -f "target/dist/careen-${GITHUB_REF_NAME#v}.tgz"
      - name: Draft the release
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "careen $GITHUB_REF_NAME" target/dist/*
        env:
          GH_TOKEN: ${{ github.token }}
