# A tag such as v0.1.0 makes a draft release. Started by hand, this builds the same files and publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      PLATFORM: ${{ matrix.target }}
      TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$PLATFORM"
      - name: Install a C compiler for musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${PLATFORM//-/_}=musl-gcc" >> "$GITHUB_ENV"
      - run: .ci/release.py "$PLATFORM" --tag "$TAG"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.target }}
          path: target/dist
          if-no-files-found: error
      # After the upload, so that the programs that the lab installs cannot change what is released.
      - name: Run the main job with the binaries that were built
        if: matrix.target == 'x86_64-unknown-linux-musl'
        env:
          KREACH_LAB_ISOLATION: loopback
        run: |
          cargo lab demo ssh --binary "target/$PLATFORM/release/kreach"
          cargo lab demo lambda --binary "target/$PLATFORM/release/kreach"

  # The only job that may write, and it runs none of the repository's code.
  draft:
    if: github.event_name == 'push'
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          merge-multiple: true
      - run: |
          cat ./*.sha256 > SHA256SUMS
          sha256sum --check --strict SHA256SUMS
      - env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz ./*.zip SHA256SUMS
