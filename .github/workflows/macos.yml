name: macOS conformance

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  dyld:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, macos-26]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - name: Compare with dyld and codesign
        run: scripts/conformance.sh
      - name: Lint
        if: ${{ !cancelled() }}
        run: cargo clippy --locked -- -D warnings
      - name: Run the other tests
        if: ${{ !cancelled() }}
        run: cargo test --locked --no-fail-fast -- --skip dyld/
