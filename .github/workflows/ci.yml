name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian 12. The lab needs root, network and PID namespaces, and a tap device.
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The compatibility checks take the released commit from the history.
          fetch-depth: 0
      - name: Set up
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt rust-src
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make test
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: |
            target/test
            target/lab
            target/loom/log
            target/proofs/*/log

  kani:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Kani
        run: |
          cargo install --locked kani-verifier@0.68.0
          cargo kani setup
      # The limits in verification/proofs/properties were chosen for the other route.
      - run: cargo kani -p nfsrdma-core
