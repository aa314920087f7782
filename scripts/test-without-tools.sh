#!/usr/bin/env bash
# Runs `cargo test` as on a Debian machine that has only Rust, and the C compiler that Rust links with. A test that uses
# any other tool without declaring it fails here. The arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

bare=$(mktemp -d)
trap 'rm -rf "$bare"' EXIT
mkdir "$bare/bin" "$bare/tools"

mapfile -t packages < <(dpkg-query -W -f '${Essential} ${db:Status-Status} ${binary:Package}\n' | sed -n 's/^yes installed //p')
while read -r program; do
    ln -sf "$program" "$bare/bin/"
done < <(dpkg-query -L "${packages[@]}" gcc binutils | grep -E '^(/usr)?/s?bin/[^/]+$')
ln -sf "$(command -v cc)" "$(command -v awk)" "$bare/bin/"

toolchain=$(rustc --print sysroot)/bin
env -u DYLDOC_NO_SKIP PATH="$toolchain:$bare/bin" DYLDOC_TOOLS="$bare/tools" cargo test "$@"
