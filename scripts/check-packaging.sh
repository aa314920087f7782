#!/usr/bin/env bash
# Installs the last commit as a packaged crate, from a git URL and as a wheel, all outside the checkout, and has each
# copy diagnose and repair a broken tree. On Linux, the wheel's program also has to bundle a wheel in a root that has only
# musl. The builds are unoptimised and share $CARGO_TARGET_DIR (default: target/).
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

source/scripts/build-wheel.sh wheels --quiet --profile dev >/dev/null
python3 -m venv wheel
wheel/bin/pip install --quiet --disable-pip-version-check --no-index wheels/*.whl
try wheel

[[ $(uname) == Linux ]] || exit 0
arch=$(uname -m)
[[ -f $(echo wheels/*manylinux_2_17_"$arch".musllinux_1_1_"$arch".whl) ]]
mkdir -p root/{lib,usr/lib,tmp} demo/demo-1.dist-info
cp wheel/bin/dyldoc root/
cp "/lib/ld-musl-$arch.so.1" root/lib/
musl-gcc -shared -fPIC -x c -o root/usr/lib/libanswer.so - <<<'int answer(void) { return 0; }'
musl-gcc -x c -o demo/program - -Lroot/usr/lib -lanswer <<<'int answer(void); int main(void) { return answer(); }'
echo "Tag: py3-none-linux_$arch" >demo/demo-1.dist-info/WHEEL
touch demo/demo-1.dist-info/RECORD
(cd demo && python3 -m zipfile -c "../root/demo-1-py3-none-linux_$arch.whl" ./*)
in_root() { env -i PATH="$PATH:/usr/sbin" unshare --map-root-user chroot root "$@"; }
in_root /dyldoc bundle -w out "demo-1-py3-none-linux_$arch.whl" >/dev/null
rm root/usr/lib/libanswer.so
python3 -m zipfile -e root/out/*-musllinux_1_2_"$arch".whl root/site
chmod +x root/site/program
# musl takes a program's $ORIGIN from /proc, unless its loader is started by name.
in_root "/lib/ld-musl-$arch.so.1" /site/program
echo "ok: without glibc"
