#!/usr/bin/env bash
# Builds the release's wheel for this machine into a directory. Further arguments go to `maturin build`.
# On Linux the program is static, so that one wheel serves both glibc and musl.
#
# usage: scripts/build-wheel.sh OUT [--release]
set -euo pipefail

out=${1:?usage: $0 OUT [--release]}
shift
manifest=$(dirname "$0")/../Cargo.toml
# With a target, the flags below do not reach the macros and build scripts, which cannot be static.
target=$(rustc --print host-tuple)
if [[ $target != *-linux-* ]]; then
    exec maturin build --manifest-path "$manifest" --target "$target" --out "$out" "$@"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
RUSTFLAGS="-C target-feature=+crt-static" maturin build --manifest-path "$manifest" --target "$target" \
    --compatibility linux --auditwheel skip --out "$scratch" "$@"

# The program tags its own wheel, and refuses to if it needs a C library.
python3 -m zipfile -e "$scratch"/*.whl "$scratch/unpacked"
program=("$scratch"/unpacked/*.data/scripts/dyldoc)
chmod +x "${program[0]}"
arch=${target%%-*}
"${program[0]}" bundle --no-journal --only-plat --plat "manylinux_2_17_$arch.musllinux_1_1_$arch" -w "$out" "$scratch"/*.whl
