name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let the lab make namespaces without root
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - name: Run the tests that play a second user, which need root
        env:
          # Cargo still builds as the runner's user, and starts only the test executable as root.
          CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER: sudo --preserve-env=CI,KREACH_LAB_HOME
        run: KREACH_LAB_HOME="$HOME/.cache/kreach-lab" cargo test --workspace --locked --test e2e -- '[root]'

  # The lab needs Linux, so elsewhere only the tests that need no other program are run.
  portable:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked --lib -p kreach-os -p kreach-front -p kreach-upstream -p kreach-relay -p kreach-provision
      - run: cargo run --locked -p kreach -- validate deploy/terraform/examples/ssm/kreach.yaml
