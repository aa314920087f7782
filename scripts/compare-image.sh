#!/usr/bin/env bash
# Packs a Debian root into an image of three layers, and compares dyldoc's verdict on each program of its /usr/bin with
# the root's own loader under chroot. It does so again after a fourth layer has removed a library.
# usage: scripts/compare-image.sh DYLDOC ROOT    where ROOT comes from `debootstrap --variant=minbase`. Needs root.
set -euo pipefail
dyldoc=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -a "$2" "$work/root"
cd "$work"
mkdir -p image gone/usr/lib/x86_64-linux-gnu

tar -cf image/1.tar -C root --exclude=./usr/bin --exclude=./etc .
tar -czf image/2.tar -C root ./usr/bin
tar -cf image/3.tar -C root ./etc
echo '{"architecture": "amd64", "os": "linux"}' >image/config.json

compare() {
    echo "[{\"Config\": \"config.json\", \"Layers\": [$1]}]" >image/manifest.json
    tar -cf image.tar -C image .
    local file program said real ours count=0 failing=0
    for file in root/usr/bin/*; do
        program=${file#root}
        # The loader lists and binds without running anything. It refuses what is no dynamic program.
        said=$(chroot root env LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 /lib64/ld-linux-x86-64.so.2 "$program" 2>&1) || continue
        real=0 ours=0
        if grep -q 'not found\|undefined symbol' <<<"$said"; then real=1; fi
        "$dyldoc" why --root image.tar "$program" >/dev/null || ours=$?
        ((ours == real)) || {
            echo "$program: the loader says $real, and dyldoc $ours" >&2
            exit 1
        }
        count=$((count + 1)) failing=$((failing + real))
    done
    echo "$count programs agree; $failing of them fail"
}

compare '"1.tar", "2.tar", "3.tar"'
rm root/usr/lib/x86_64-linux-gnu/libselinux.so.1
touch gone/usr/lib/x86_64-linux-gnu/.wh.libselinux.so.1
tar -cf image/4.tar -C gone .
compare '"1.tar", "2.tar", "3.tar", "4.tar"'
