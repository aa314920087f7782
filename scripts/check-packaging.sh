#!/usr/bin/env bash
# Installs the last commit as a packaged crate, from a git URL and as a wheel, all outside the checkout, and has each
# copy diagnose and repair a broken tree. The builds are unoptimised and share $CARGO_TARGET_DIR (default: target/).
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$PATH:${DYLDOC_TOOLS:-$HOME/.cache/dyldoc-dev}/venv/bin
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export DYLDOC_STATE_DIR=$scratch/state
cd "$scratch"

# try PREFIX
try() {
    local dyldoc=$scratch/$1/bin/dyldoc program=$1-tree/bazel-bin/cc/gen_ops status=0
    cp -R source/fixtures-macho/bazel-tree "$1-tree"
    "$dyldoc" why "$program" >diagnosis || status=$?
    if ((status != 1)) || ! grep -q origin-in-rpath diagnosis; then
        echo "check-packaging: $1: why exits $status and says: $(cat diagnosis)" >&2
        exit 1
    fi
    "$dyldoc" fix "$program" >/dev/null
    "$dyldoc" why "$program" >/dev/null
    echo "ok: $1"
}

git clone --quiet "$checkout" source
commit=$(git -C source rev-parse HEAD)

cargo package --quiet --locked --no-verify --manifest-path source/Cargo.toml --target-dir packaged
tar -xzf packaged/package/dyldoc-*.crate
cargo install --quiet --locked --debug --root crate --path dyldoc-*/
try crate

cargo install --quiet --locked --debug --root git --git "file://$scratch/source" --rev "$commit" dyldoc
try git

(cd source && maturin build --quiet --profile dev --out ../wheels)
python3 -m venv wheel
wheel/bin/pip install --quiet --disable-pip-version-check --no-index wheels/*.whl
try wheel
