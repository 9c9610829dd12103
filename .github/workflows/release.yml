# A tag such as v0.2.0 makes a draft release. Started by hand, this builds the same files and publishes nothing.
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
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    env:
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
      TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - run: rustup target add {x86_64,aarch64}-{unknown-linux-musl,apple-darwin} x86_64-pc-windows-gnu
      - run: cargo lab dist --tag "$TAG" --homepage "$HOMEPAGE"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: target/dist
          if-no-files-found: error
      - name: Install what the checks need, and let the lab make namespaces without root
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends qemu-user-static skopeo umoci wine wine64
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo lab platforms --dist target/dist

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
      - run: sha256sum --check --strict SHA256SUMS
      - env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
