#!/usr/bin/env bash
# Builds the scenarios with this machine's toolchain, launches them, and compares the real loader with dyldoc.
# A Mac needs Rust and Xcode's command line tools. Arguments go to the test harness: `search/` picks that directory.
set -euo pipefail
cd "$(dirname "$0")/.."

uname -srvm
if [[ $(uname) == Darwin ]]; then
    sw_vers
    csrutil status || true
    xcrun ld -v 2>&1 | sed -n 1p
fi
DYLDOC_NO_SKIP=1 exec cargo test --locked --test conformance -- "$@"
